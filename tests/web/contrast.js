// Returns the pieces of text whose contrast with their background is below WCAG's 4.5.

const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

function luminance(colours) {
  for (const colour of colours) {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
  }
  const linear = (value) => (value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map(linear);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
}

function backgrounds(element) {
  return element
    ? [...backgrounds(element.parentElement), getComputedStyle(element).backgroundColor]
    : [];
}

function contrast(element) {
  const ratio = luminance([getComputedStyle(element).color]) / luminance(backgrounds(element));
  return Math.max(ratio, 1 / ratio);
}

const hasText = (element) =>
  [...element.childNodes].some((node) => node instanceof Text && node.data.trim());
return [...document.querySelectorAll("body *")]
  .filter((element) => hasText(element) && element.checkVisibility() && contrast(element) < 4.5)
  .map((element) => element.textContent);
