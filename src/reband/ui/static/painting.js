// From 16-bit planes to canvases.

// Draws first * a + second * b + offset.
function paint(first, a, second, b, offset) {
  const { width, height, channels } = first;
  const size = width * height;
  const picture = new ImageData(width, height);
  const [out, one, two] = [picture.data.fill(255), first.values, second.values];
  for (let colour = 0; colour < 3; colour++) {
    const start = channels === 3 ? colour * size : 0;
    for (let index = 0; index < size; index++) {
      out[4 * index + colour] = one[start + index] * a + two[start + index] * b + offset;
    }
  }
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(picture, 0, 0);
  return canvas;
}

const gainOf = ({ black, white }) => 255 / 65535 / Math.max(white - black, 0.001);

export function mixed(plain, restored, strength, range) {
  const gain = gainOf(range);
  return paint(plain, (1 - strength) * gain, restored, strength * gain, -range.black * 65535 * gain);
}

export const shown = (image, range) => mixed(image, image, 1, range);

export function removed(plain, restored, strength, range, magnification) {
  const gain = magnification * strength * gainOf(range);
  return paint(plain, gain, restored, -gain, 128);
}

export function drawSpectrum(context, width, height, { before, after }) {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(name);
  const decibels = [before, after].map((curve) => curve.map((power) => 10 * Math.log10(power + 1e-12)));
  const low = Math.floor(Math.min(...decibels.flat()) / 10) * 10;
  const high = Math.max(low + 10, Math.ceil(Math.max(...decibels.flat()) / 10) * 10);
  const x = (share) => 64 + share * (width - 90);
  const y = (level) => 24 + ((high - level) / (high - low)) * (height - 76);
  const line = (points, stroke, lineWidth) => {
    Object.assign(context, { strokeStyle: stroke, lineWidth }).beginPath();
    points.forEach((point) => context.lineTo(...point));
    context.stroke();
  };
  const text = (words, across, down, textAlign, fillStyle = colour("--soft")) =>
    Object.assign(context, { textAlign, fillStyle, font: "13px system-ui, sans-serif" }).fillText(words, across, down);
  for (let level = low; level <= high; level += 10) {
    line([[x(0), y(level)], [x(1), y(level)]], colour("--line"), 1);
    text(`${level} dB`, x(0) - 8, y(level) + 4, "right");
  }
  for (const share of [0, 0.25, 0.5, 0.75, 1]) text(share, x(share), y(low) + 18, "center");
  text("Power by frequency, from coarse to fine", x(0.5), height - 10, "center");
  [["Before", colour("--soft")], ["After", colour("--accent")]].forEach(([label, stroke], index) => {
    line(decibels[index].map((level, bin, all) => [x((bin + 0.5) / all.length), y(level)]), stroke, 2.5);
    text(label, x(1) - 8, 46 + 20 * index, "right", stroke);
  });
}
