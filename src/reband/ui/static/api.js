// Requests to the server. A refusal becomes an Error that carries its plain words.

async function request(path, query = {}, options = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value].flat().map((each) => [key, each]));
  const response = await fetch(`api/${path}?${new URLSearchParams(pairs)}`, options).catch(() => {
    throw new Error("reband does not answer; start it again with: reband ui");
  });
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

export async function json(path, query, options) {
  return (await request(path, query, options)).json();
}

// Planar 16-bit images, one after the other.
export async function pixels(path, query) {
  const response = await request(path, query);
  const values = new Uint16Array(await response.arrayBuffer());
  let start = 0;
  return response.headers.get("X-Shapes").split(";").map((shape) => {
    const [channels, height, width] = shape.split(",").map(Number);
    return { channels, height, width, values: values.subarray(start, (start += channels * height * width)) };
  });
}
