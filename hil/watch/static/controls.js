// The operator's buttons. A command counts as done only when the run itself shows it.

import { element, setText } from "./text.js";

const CONFIRM_TIMEOUT_MS = 5000, SPEEDS = [0.25, 1, 4, 16, 64, 1e6];
const STATE_AFTER = { pause: "paused", resume: "live", stop: "stopped" };

/** `send` takes a request for the server, and `view` is kept up to date by the caller. */
export class Controls {
  #view; #send; #pending; #stopping; #speed = 1; #dragging = false;

  constructor(view, send) {
    [this.#view, this.#send] = [view, (request) => send({ run_id: view.run.run_id, ...request })];
    for (const action of ["pause", "resume"]) element(action).onclick = () => this.#command({ action });
    element("commands").onsubmit = (event) => {
      event.preventDefault();
      this.#command({ action: "mark", note: element("note").value });
    };
    element("stop").onclick = () => {
      this.#stopping = view.run.run_id; // Another run may begin while the question is open.
      element("confirm").showModal();
    };
    element("really-stop").onclick = () => this.#command({ action: "stop", run_id: this.#stopping });
    element("speed").onchange = ({ target }) => this.#send({ action: "speed", value: Number(target.value) });
    element("play").onclick = () => {
      const { speed, played, steps } = view.state.playback;
      if (played >= steps) this.#send({ action: "seek", value: 0 });
      this.#send({ action: "speed", value: speed && played < steps ? 0 : Number(element("speed").value) });
    };
    element("seek").oninput = () => (this.#dragging = true);
    element("seek").onchange = ({ target }) => {
      this.#dragging = false;
      this.#send({ action: "seek", value: Number(target.value) });
    };
  }

  refused(reason) {
    this.#pending = null;
    setText(element("outcome"), `Not sent. ${reason}`);
  }

  show(connected) {
    const { refusal, status, playback } = this.#view.state, paused = status?.state === "paused";
    const reason = connected ? refusal : "The page has lost hil watch.";
    const usable = { pause: !paused, resume: paused, stop: true, note: true, mark: true };
    for (const [id, isUsable] of Object.entries(usable)) element(id).disabled = Boolean(reason) || !isUsable;
    setText(element("refusal"), reason ?? "");
    element("commands").hidden = Boolean(playback);
    element("playback").hidden = !playback;
    if (playback) this.#showPlayback(playback);
    if (this.#pending) this.#checkConfirmed(this.#pending);
  }

  #command(request) {
    const known = new Set(this.#view.events.map((event) => JSON.stringify(event)));
    this.#pending = { ...request, known, sent: performance.now() };
    setText(element("outcome"), `Asked to ${request.action}…`);
    this.#send(request);
  }

  #checkConfirmed({ action, note, known, sent }) {
    const { events, state: { level, status } } = this.#view;
    const isOurs = (event) => event.kind === "mark" && event.note === note && !known.has(JSON.stringify(event));
    const state = status?.state === "running" && action === "resume" ? "live" : level;
    if (action === "mark" ? events.some(isOurs) : state === STATE_AFTER[action]) {
      this.#pending = null;
      if (element("note").value === note) element("note").value = "";
      setText(element("outcome"), action === "mark" ? "Marked." : "");
    } else if (performance.now() - sent > CONFIRM_TIMEOUT_MS) {
      setText(element("outcome"), `The controller has not confirmed the ${action}. May this broker user send commands?`);
    }
  }

  #showPlayback({ speed, played, steps }) {
    const choice = element("speed");
    if (!choice.length || (speed && speed !== this.#speed)) {
      this.#speed = speed || 1;
      const speeds = [...new Set([...SPEEDS, this.#speed])].sort((a, b) => a - b);
      choice.replaceChildren(...speeds.map((each) => new Option(each < 1e6 ? `${each}×` : "Fastest", each)));
      choice.value = this.#speed;
    }
    setText(element("play"), played >= steps ? "Again" : speed ? "Pause" : "Play");
    if (!this.#dragging) Object.assign(element("seek"), { max: steps, value: played });
  }
}
