/** Requests to the server. Saving, outlining and training use MONAI Label's own endpoints. */

/** @import {Box, Edit, Point, Row, Session, Study} from "./types.js" */
import { ask } from "./dom.js";

export class ServerError extends Error {
  /** @param {number} status 0 if the server did not answer. @param {string} message @param {string} [revision] */
  constructor(status, message, revision = "") {
    super(message);
    this.status = status;
    this.revision = revision;
  }
}

/** @type {Promise<void> | null} */
let loggingIn = null;

async function logIn() {
  let text = "This server needs its password.";
  for (;;) {
    const { value } = await ask({ title: "Log in", text, choices: ["Log in"], input: "password" });
    const answer = await fetch("/auth/token", { method: "POST", body: new URLSearchParams({ password: value }) });
    if (answer.ok) return sessionStorage.setItem("token", (await answer.json()).access_token);
    text = "That is not the server's password.";
  }
}

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
async function request(path, query = {}, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const answer = await fetch(`${path}?${new URLSearchParams(query)}`, { ...options, headers }).catch(() => {
    throw new ServerError(0, "The server does not answer. Start sonocad label again with the same command.");
  });
  if (answer.ok) return answer;
  if (answer.status === 401) {
    loggingIn ??= logIn().finally(() => {
      loggingIn = null;
    });
    await loggingIn;
    return request(path, query, options);
  }
  const failed = { detail: "The server failed. Its disk may be full. Its terminal window says more." };
  const { detail } = await answer.json().catch(() => failed);
  throw new ServerError(answer.status, detail.message ?? String(detail), detail.revision);
}

/** @param {Parameters<typeof request>} parameters */
const json = async (...parameters) => (await request(...parameters)).json();

/**
 * @param {boolean} rank Whether the server should score the studies meanwhile.
 * @returns {Promise<{session: Session, studies: Row[]}>}
 */
export const listStudies = (rank) => json("/page/studies", rank ? { rank: "1" } : {});

/** @param {string} id @returns {Promise<Study>} */
export const getStudy = (id) => json("/page/study", { id });

/** @param {string} id @param {number} [slice] */
export async function getPicture(id, slice) {
  const answer = await request("/page/picture", slice === undefined ? { id } : { id, slice: String(slice) });
  return createImageBitmap(await answer.blob());
}

/** @param {string} id @param {AbortSignal} signal */
export const getThumbnail = async (id, signal) => (await request("/page/thumbnail", { id }, { signal })).blob();

/** @param {"class" | "structure" | "drafter"} what @param {string} name */
export const setOption = (what, name) => request(`/page/${what}`, { name }, { method: "PUT" });

/**
 * Outline what the box holds.
 * @param {string} id
 * @param {number} slice
 * @param {Box} box
 * @param {(Point & {inside: boolean})[]} clicks
 * @returns {Promise<number[]>} The runs of that slice's mask.
 */
export async function outline(id, slice, [x0, y0, x1, y1], clicks) {
  const points = clicks.map(({ x, y, inside }) => [x, y, Number(inside)]);
  const params = { roi: [x0, x1, y0, y1, slice, slice], clicks: points };
  const body = new URLSearchParams({ params: JSON.stringify({ ...params, result_extension: "runs" }) });
  return (await json("/infer/outline", { image: id, output: "json" }, { method: "POST", body })).runs;
}

/** @param {Edit} edit */
export async function save(edit) {
  const body = new FormData();
  body.append("label", new Blob([JSON.stringify(edit)]), "edit.json");
  await request("/datastore/label", { image: edit.id }, { method: "PUT", body });
}

export const startTraining = () => request("/train/start", {}, { method: "POST" });
export const stopTraining = () => request("/train/", {}, { method: "DELETE" });

/** @returns {Promise<{status?: string, details?: string[]}>} */
export const trainingStatus = () => json("/page/training");
