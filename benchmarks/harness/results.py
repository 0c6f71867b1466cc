"""Formats the results as Markdown tables and as an SVG chart."""

import statistics
from dataclasses import dataclass
from html import escape

from . import contenders

CPP, NUMBA = contenders.CudaCpp.name, contenders.Numba.name
NAMES = [kind.name for kind in contenders.ON_GPU]
CPU_NAMES = [kind.name for kind in contenders.ON_CPU]
COLOURS = ("#868e96", "#1864ab", "#4dabf7", "#e8590c", "#ffc078", "#5c940d")


def line(cells):
    return f"| {' | '.join(cells)} |"


def table(head, rows):
    return "\n".join(map(line, [head, ["---"] * len(head), *rows]))


def against(seconds, baseline, invert):
    """Returns each contender's time over the baseline's for each kernel, or the inverse of that."""
    return {
        kernel: {
            name: (row[baseline] / time if invert else time / row[baseline])
            for name, time in row.items()
            if baseline in row
        }
        for kernel, row in seconds.items()
    }


@dataclass(frozen=True)
class Comparison:
    """A part of the results that has a time for each kernel and contender, and a baseline."""

    part: str
    title: str
    names: list
    baseline: str
    unit: float
    digits: int = 0
    as_speed: bool = True

    def columns(self, results):
        return [name for name in self.names if name in results["versions"]]

    def head(self, results):
        return f"{self.title}\n\n{table(['kernel', *self.columns(results)], [])}"

    def row(self, results, kernel):
        """Returns the line with one kernel's times, and their ratios to the baseline's."""
        seconds = results[self.part][kernel]
        failures = results.get("failures", {}).get(self.part, {}).get(kernel, {})
        ratios = against({kernel: seconds}, self.baseline, self.as_speed)[kernel]

        def cell(name):
            if name not in seconds:
                return failures.get(name, "-")
            ratio = f" ({ratios[name]:.2f})" if name in ratios and name != self.baseline else ""
            return f"{seconds[name] / self.unit:,.{self.digits}f}{ratio}"

        return line([kernel.replace("_", " "), *map(cell, self.columns(results))])

    def summary(self, results):
        """Returns the lines with each contender's geometric mean and worst kernel."""
        ratios = against(results[self.part], self.baseline, self.as_speed)
        means, worsts = ["geometric mean"], ["worst kernel"]
        for name in self.columns(results):
            own = {kernel: row[name] for kernel, row in ratios.items() if name in row}
            if own and name != self.baseline:
                share = f" of {len(own)}" * (len(own) < len(ratios))
                means.append(f"**{statistics.geometric_mean(own.values()):.3f}**{share}")
                worst = (min if self.as_speed else max)(own, key=own.get)
                worsts.append(f"**{own[worst]:.2f}** {worst.replace('_', ' ')}")
            else:
                means.append("")
                worsts.append("")
        return [line(means), line(worsts)]

    def markdown(self, results):
        rows = [self.row(results, kernel) for kernel in results[self.part]]
        return "\n".join([self.head(results), *self.summary(results), *rows])


KERNELS = Comparison(
    "kernels", "Microseconds for a launch, and the speed against CUDA C++:", NAMES, CPP, 1e-6
)
COMPILES = Comparison(
    "compiles",
    "Milliseconds to the first result, and the time against numba-cuda's:",
    NAMES[2:],
    NUMBA,
    1e-3,
    as_speed=False,
)
CPU = Comparison(
    "cpu",
    "Milliseconds for a launch on the CPU, and the speed against Numba's `prange`:",
    CPU_NAMES,
    contenders.NumbaOnCpu.name,
    1e-3,
    digits=1,
)


def essential_failures(results):
    """Returns a line for each failure of fencepost or of the CUDA C++ baseline."""
    return [
        f"{part}: {kernel}, in {name}: {failure}"
        for part, kernels in results.get("failures", {}).items()
        for kernel, failures in kernels.items()
        for name, failure in failures.items()
        if name in contenders.ESSENTIAL
    ]


def markdown(results):
    hardware = results["hardware"]
    parts = [f"On an {hardware.get('gpu') or hardware['host']}."]
    parts += [each.markdown(results) for each in (KERNELS, COMPILES, CPU) if results.get(each.part)]
    if seconds := results.get("launches"):
        floor = seconds.get("C loop")
        rows = [
            [name, f"{time * 1e6:.1f}", f"{time / floor:.2f}" if floor else "absent"]
            for name, time in seconds.items()
        ]
        parts.append(table(["launched by", "host microseconds", "against the C loop"], rows))
    if growth := results.get("scaling"):
        rows = []
        for kind, sizes in growth.items():
            (few, small), (many, large) = sizes.items()
            row = [f"{few:,} and {many:,} {kind}"]
            for key, unit, digits in (("seconds", 1, 2), ("rest", 1, 2), ("bytes", 2**20, 0)):
                both = " and ".join(f"{each[key] / unit:.{digits}f}" for each in (small, large))
                row.append(f"{both} ({large[key] / small[key]:.1f} times)")
            rows.append(row)
        parts.append(table(["a kernel of", "seconds to compile", "without ptxas", "MiB"], rows))
    return "\n\n".join(parts) + "\n"


def chart(results):
    """Returns a bar chart of speed relative to CUDA C++. Bars are cut off at twice that speed."""
    speeds, left, unit, bar = against(results["kernels"], CPP, True), 150, 250, 10
    colours = {n: c for n, c in zip(NAMES, COLOURS, strict=True) if n in results["versions"]}
    colours.pop(CPP, None)

    def text(x, y, words, style=""):
        return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'

    shapes = [text(10, 18, f"Speed against CUDA C++ on an {results['hardware']['gpu']}")]
    x, y = 10, 56
    for name, colour in colours.items():
        shapes += [
            f'<rect x="{x}" y="29" width="10" height="10" fill="{colour}"/>',
            text(x + 14, 39, name),
        ]
        x += 30 + 6.5 * len(name)
    for kernel, row in speeds.items():
        middle = y + bar * len(row.keys() & colours.keys()) // 2 + 3
        shapes.append(text(left - 8, middle, kernel.replace("_", " "), 'text-anchor="end"'))
        for name in (name for name in colours if name in row):
            width = unit * min(row[name], 2)
            size = f'width="{width:.0f}" height="{bar - 1}"'
            shapes.append(f'<rect x="{left}" y="{y}" {size} fill="{colours[name]}"/>')
            shapes.append(text(left + width + 4, y + bar - 2, f"{row[name]:.2f}", 'font-size="9"'))
            y += bar
        y += bar
    shapes.append(f'<path d="M{left + unit} 50V{y}" stroke="#495057" stroke-dasharray="3"/>')
    size = f'width="{left + 2 * unit + 50}" height="{y + 6}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">\n'
        f'<rect {size} fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )
