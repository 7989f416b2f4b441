// The page's one timer.

const INTERVAL_MS = 1000;

/**
 * Runs `task` once a second while the tab is visible, and never two at a time.
 *
 * @param {() => Promise<void>} task
 * @returns {() => void} Runs it as soon as can be.
 */
export function poll(task) {
  let timer = 0;
  let isRunning = false;
  let isWanted = false;

  async function run() {
    clearTimeout(timer);
    isWanted = isRunning;
    if (isRunning || document.hidden) return;
    isRunning = true;
    try {
      await task();
    } finally {
      isRunning = false;
      timer = setTimeout(run, isWanted ? 0 : INTERVAL_MS);
    }
  }

  document.addEventListener("visibilitychange", run);
  timer = setTimeout(run);
  return run;
}
