"""Regenerate the README's screenshot: the first screen of the report on the simulated trial.

    python -m benchmarks.report_image [PNG]

Requires chromium on PATH. The default output path is docs/images/report.png.
"""

import io
import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import whobenefits as wb
from whobenefits.report.html import render_page

DEFAULT_OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs" / "images" / "report.png"
VIEWPORT_WIDTH = 1040


def main(output_path: Path) -> None:
    trial = wb.datasets.trial()
    result = wb.find(trial.table, trial.treatment, trial.outcome, trial.covariates, randomized=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(
            viewport={"width": VIEWPORT_WIDTH, "height": 800}, device_scale_factor=1.5
        )
        page.set_content(render_page(result))
        effects = page.locator("section").nth(1).bounding_box()
        clip = {
            "x": 0,
            "y": 0,
            "width": VIEWPORT_WIDTH,
            "height": effects["y"] + effects["height"] + 20,
        }
        image = Image.open(io.BytesIO(page.screenshot(clip=clip, full_page=True)))
    output_path.parent.mkdir(parents=True, exist_ok=True)
    image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(output_path, optimize=True)
    print(f"{output_path}: {output_path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_OUTPUT_PATH)
