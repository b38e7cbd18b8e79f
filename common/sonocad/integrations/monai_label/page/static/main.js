/** Starts the page. */

import { listStudies } from "./api.js";
import { bindCommands } from "./commands.js";
import { part, reason, toast } from "./dom.js";
import { setUpLearning } from "./learning.js";
import { Review } from "./review.js";

const GALLERY_REFRESH_MILLISECONDS = 4000;

try {
  const review = new Review(await listStudies(false));
  document.title = `${review.session.title} · sonocad`;
  part("reader").textContent = review.reader;
  bindCommands(review);
  setUpLearning(
    () => review.outbox.emptied(),
    async () => {
      await review.refresh();
      review.redraft();
      toast(review.session.learnt ?? "Learning has finished.");
    },
  );
  setInterval(() => {
    if (review.inGallery && !document.hidden) review.refresh().catch((error) => toast(reason(error)));
  }, GALLERY_REFRESH_MILLISECONDS);
  part("starting").hidden = true;
  await review.start();
} catch (error) {
  part("starting").hidden = false;
  part("starting").textContent = `${reason(error)} Then reload this page.`;
}
