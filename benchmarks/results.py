"""Formats the results as Markdown tables and as an SVG chart."""

import statistics
from html import escape

import contenders

CPP, NUMBA = contenders.CudaCpp.name, contenders.Numba.name
NAMES = [kind.name for kind in contenders.ALL]
COLOURS = ("#868e96", "#1864ab", "#4dabf7", "#e8590c", "#ffc078", "#5c940d")


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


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


def ratio_table(seconds, names, baseline, unit, results, *, as_speed):
    """Returns a table of times in `unit`, with ratios to the baseline and their geometric means."""
    ratios = against(seconds, baseline, as_speed)

    def cell(kernel, name):
        if name in results.get("wrong", {}).get(kernel, ()):
            return "wrong result"
        if name not in seconds[kernel]:
            return "-" if name in results["versions"] else "absent"
        ratio = ratios[kernel].get(name) if name != baseline else None
        return f"{seconds[kernel][name] / unit:,.0f}" + (f" ({ratio:.2f})" if ratio else "")

    def mean(name):
        own = [row[name] for row in ratios.values() if name in row]
        part = f" of {len(own)}" * (len(own) < len(ratios))
        return f"**{statistics.geometric_mean(own):.3f}**{part}" if own and name != baseline else ""

    rows = [[kernel.replace("_", " "), *(cell(kernel, n) for n in names)] for kernel in seconds]
    return table(["kernel", *names], [*rows, ["geometric mean", *map(mean, names)]])


def markdown(results):
    hardware = results["hardware"]
    parts = [f"On an {hardware.get('gpu') or hardware['host']}."]
    if seconds := results.get("kernels"):
        parts.append("Microseconds for a launch, and the speed against CUDA C++:")
        parts.append(ratio_table(seconds, NAMES, CPP, 1e-6, results, as_speed=True))
    if seconds := results.get("launches"):
        floor = seconds.get("C loop")
        rows = [
            [name, f"{time * 1e6:.1f}", f"{time / floor:.2f}" if floor else "absent"]
            for name, time in seconds.items()
        ]
        parts.append(table(["launched by", "host microseconds", "against the C loop"], rows))
    if seconds := results.get("compiles"):
        parts.append("Milliseconds to the first result, and the time against numba-cuda's:")
        parts.append(ratio_table(seconds, NAMES[2:], NUMBA, 1e-3, results, as_speed=False))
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
    speeds, left, unit, bar = against(results["kernels"], CPP, True), 130, 250, 10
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
        shapes.append(text(left - 8, y + 20, kernel.replace("_", " "), 'text-anchor="end"'))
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
