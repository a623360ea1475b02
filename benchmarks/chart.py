"""A bar chart of forj's rates beside its peers', in colours that suit a light or a dark page."""

from html import escape

from benchmarks.cases import PEERS

WIDTH, TOP, PITCH, BARS_AT, LONGEST = 860, 44, 44, 360, 330
BLUE, GREY, TEXT = "#2f81f7", "#9aa4af", "#737d89"


def chart(comparisons):
    shown = [each for each in comparisons if each.is_rate and _is_peer(each.rival)]
    height = TOP + PITCH * len(shown)
    title = "Jobs a second: forj and its peers, with each pair to its own scale"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="14" fill="{TEXT}">',
        f"<title>{title}</title>",
        f'<text x="8" y="22" font-size="16" font-weight="600">{title}</text>',
    ]
    for index, compared in enumerate(shown):
        lines += _pair(compared, TOP + PITCH * index)
    return "\n".join([*lines, "</svg>\n"])


def _is_peer(label):
    return not set(label.split()).isdisjoint(PEERS)


def _pair(compared, top):
    yield f'<text x="8" y="{top + 20}">{escape(compared.row.title)}</text>'
    yield (
        f'<text x="{BARS_AT - 12}" y="{top + 20}" text-anchor="end" font-weight="700" '
        f'fill="{BLUE if compared.ratio >= 1 else TEXT}">{compared.ratio:.1f}x</text>'
    )
    bars = [("forj", compared.figure, BLUE), (compared.rival, compared.rival_figure, GREY)]
    for y, (label, rate, colour) in zip((top, top + 16), bars, strict=True):
        length = LONGEST * rate / max(compared.figure, compared.rival_figure)
        yield f'<rect x="{BARS_AT}" y="{y}" width="{length:.1f}" height="14" fill="{colour}"/>'
        yield (
            f'<text x="{BARS_AT + length + 6:.1f}" y="{y + 11}" font-size="12">'
            f"{rate:,.0f} {escape(label.split()[0])}</text>"
        )
