// Synchronises a trailer with its timeline: clicking a scene seeks to it, and the playhead follows playback.
// The listeners are on the document, because timelines are added to the page on request.
document.addEventListener("click", (event) => {
  const marker = event.target.closest("[data-seek]");
  if (!marker) return;
  const video = document.getElementById(marker.closest(".timeline").dataset.video);
  video.currentTime = Number(marker.dataset.seek);
  video.play();
});

document.addEventListener(
  "timeupdate",
  ({ target: video }) => {
    const playhead = document.querySelector(`[data-video="${video.id}"] .playhead`);
    const position = `${(100 * video.currentTime) / video.duration || 0}%`;
    for (const name of ["x1", "x2"]) playhead?.setAttribute(name, position);
  },
  { capture: true },
);
