import av
import nibabel
import numpy as np


def write_video(path, frames, codec="libx264", *, describe=None):
    """`frames` is uint8 (frame, row, column[, RGB]). `describe` may change the stream's settings."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options={"crf": "5", "qmin": "1", "qmax": "2", "bf": "2"})
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if codec == "mjpeg":
            stream.codec_context.options.pop("bf")
        if describe:
            describe(stream)
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(np.array(pixels), format="rgb24" if pixels.ndim == 3 else "gray")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def as_dcm2niix(path, frames, steps, *, code):
    """With the header fields of dcm2niix 1.0.20220720. A positive step between rows means bottom to top."""
    stored = frames[:, ::-1] if steps[1] > 0 else frames
    image = nibabel.Nifti1Image(stored.T, None)
    image.header.set_sform(nibabel.affines.from_matvec(np.diag(steps), [20, -9, 15]), code)
    image.header.set_zooms(np.abs(steps))
    image.header["descrip"] = "TE=12;Time=114254.000" if code else "Time=114254.000"
    nibabel.save(image, path)
    return path
