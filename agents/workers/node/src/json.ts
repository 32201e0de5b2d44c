// JSON as the host takes it.

/** Like JSON.stringify, but it refuses what that would silently turn into something else. */
export function toJson(value: unknown): string {
  return JSON.stringify(value ?? null, (_, each: unknown) => {
    if (typeof each === "number" && !Number.isFinite(each)) throw new TypeError(`${each} is not JSON`);
    if (each instanceof Map || each instanceof Set || each instanceof Promise || ArrayBuffer.isView(each)) {
      const remedy = each instanceof Promise ? "await" : "convert";
      throw new TypeError(`a ${each.constructor.name} is not JSON; ${remedy} it first`);
    }
    return typeof each === "bigint" ? (JSON as WithSourceText).rawJSON(String(each)) : each;
  });
}

/** Like JSON.parse, but an integer that a number would round becomes a bigint. */
export function fromJson(text: string): ReturnType<typeof JSON.parse> {
  const exact = (_: string, value: unknown, parsed?: { source?: string }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(parsed?.source ?? "") ? BigInt(parsed?.source ?? "") : value;
  return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
}

/** Node has this, and TypeScript's library does not declare it yet. */
type WithSourceText = JSON & { rawJSON(text: string): unknown };
