"""The figures as Markdown tables and as a chart."""

COLUMNS = ["toolcrib", "toolcrib, uncut", "toolbox-core", "mcp SDK", "Agno", "bare socket"]
CHARTED = ["Call, 1 row", "Call, 100 rows", "Call, 10,000 rows", "Connect, 10 of 1,003 tools"]


def figure(value):
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:#.3g}"


def _row(*cells):
    return f"| {' | '.join(cells)} |"


def peer_header():
    return _row("Work", "Unit", *COLUMNS) + "\n|---|---|" + "--:|" * len(COLUMNS)


def peer_row(work, unit, figures):
    return _row(work, unit, *(figure(figures.get(name)) for name in COLUMNS))


def pair_header():
    return _row("Way in", "toolcrib (ms)", "Instead", "Its time (ms)", "Ratio") + "\n|---|--:|---|--:|--:|"


def pair_row(work, unit, figures):
    (_, ours), *rivals = figures.items()
    rest = [cell for name, ms in rivals for cell in (name, figure(ms), f"{ms / ours:.2f}")]
    return _row(work, figure(ours), *(rest or ["", "", ""]))


def run_header():
    titles = "Whole run", "Idle tools (ms)", "toolcrib (ms)", "Its own MCP tools (ms)", "Our share of their overhead"
    return _row(*titles) + "\n|---|" + "--:|" * 4


def run_row(work, unit, figures):
    idle, ours, theirs = (figures[side] for side in ("idle", "ours", "theirs"))
    share = f"{max(ours - idle, 0) / (theirs - idle):.2f}" if theirs > idle else ""
    return _row(work, *map(figure, (idle, ours, theirs)), share)


def chart(lines, path):
    from matplotlib.figure import Figure

    picture = Figure(figsize=(9, 4.2), layout="constrained")
    times = {work: figures for work, unit, figures in lines if unit == "ms"}
    for axes, work in zip(picture.subplots(2, 2).flat, CHARTED, strict=True):
        names = sorted(times[work], key=times[work].get, reverse=True)
        values = [times[work][name] for name in names]
        colours = ["#0b7a75" if name.startswith("toolcrib") else "#b4bcc2" for name in names]
        axes.bar_label(axes.barh(names, values, color=colours), list(map(figure, values)), padding=3)
        axes.set_title(f"{work} (ms)", loc="left", fontsize=11, fontweight="bold")
        axes.set(xticks=[], xlim=(0, max(values) * 1.15), frame_on=False)
        axes.tick_params(length=0)
    picture.savefig(path, dpi=130, metadata={"Software": None})
