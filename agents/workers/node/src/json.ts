// JSON as the host takes it.

/** Like JSON.stringify, but it refuses what that would silently turn into something else. */
export function toJson(value: unknown): string {
  return JSON.stringify(value ?? null, (_, each: unknown) => {
    if (typeof each === "number" && !Number.isFinite(each)) throw new TypeError(`${each} is not JSON`);
    if (each instanceof Map || each instanceof Set || each instanceof Promise || ArrayBuffer.isView(each)) {
      const remedy = each instanceof Promise ? "await" : "convert";
      throw new TypeError(`a ${each.constructor.name} is not JSON; ${remedy} it first`);
    }
    return each;
  });
}
