// The daemon's time when the view was last loaded. Count every age and timer from `now()`, never from Date.now():
// it stands still while nothing new is known, and the browser's own clock may be wrong.

let loadedAt = 0;

/** In seconds since 1970. */
export const now = () => loadedAt;

export function setNow(time) {
  loadedAt = time;
}
