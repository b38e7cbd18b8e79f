"""Painting out burned-in text and calipers."""

from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform
from monai.utils import convert_to_dst_type, convert_to_numpy

from sonocad.screen.marks import paint_out_marks
from sonocad.transforms.each_key import EachKey


class PaintOutMarks(Transform):
    """Fill in burned-in text and calipers, so that a model cannot learn from them.

    The brightness is interpolated from around each mark, and the speckle is mirrored across its edge. All
    other pixels, and the shape, dtype and container of the image, stay as they are.

    Args:
        by_colour: Also find yellow, green and cyan marks by their colour. This changes nothing on a grey scan.
    """

    def __init__(self, *, by_colour: bool = True) -> None:
        self.by_colour = by_colour

    def __call__(self, image: NdarrayOrTensor) -> NdarrayOrTensor:
        return convert_to_dst_type(paint_out_marks(convert_to_numpy(image), by_colour=self.by_colour), image)[0]


class PaintOutMarksd(EachKey):
    """Dictionary form of :class:`PaintOutMarks`."""

    def __init__(self, keys: KeysCollection, *, by_colour: bool = True, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys=allow_missing_keys)
        self.transform = PaintOutMarks(by_colour=by_colour)
