import pandas as pd

from infocurve.studies.plane.grid import draw_planes


def test_every_panel_of_a_large_grid_is_drawn_and_lettered():
    point = {"kind": "measured", "series": "p = 0", "style": 0, "title": "", "caveat": "", "across": "h_pred"}
    table = pd.DataFrame(
        point | {"row": index // 4, "column": index % 4, "h_pred": index, "h_pred_given_label": 0.5}
        for index in range(12)
    )
    panels = draw_planes(table).axes
    assert [axes.lines[0].get_xdata().item() for axes in panels] == list(range(12))
    assert panels[-1].get_title("left").startswith("(l)")
