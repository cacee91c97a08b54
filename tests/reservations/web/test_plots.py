"""Plotting a CSV file's number columns."""

import pytest

from reservations.web.borrowers import plots

CLEAN = "step,loss\n1,0.5\n2,0.25\n"


def points_by_name(text, encoding="utf-8"):
    return {plot.name: plot.points for plot in plots.of("a.csv", text.encode(encoding)).plots}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n"), "utf-16"),
        ("Step;Loss\n1;0,5\n2;0,25", "cp1252"),
        ("step\tloss\n1\t5e-1\n\n2\t2.5e-1\n", "utf-8"),
        (f"Run 7\n\n{CLEAN}", "utf-8"),
        (",step, loss\n0,1, 0.5\n1,2, 0.25\n", "utf-8"),
        ("step,loss\n1,0.5\nstep,loss\n2,0.25\n", "utf-8"),
        ("step,phase,loss\n1,warm up,0.5\n2,train,0.25\n", "utf-8"),
    ],
)
def test_a_file_is_plotted_the_same_however_it_was_saved(text, encoding):
    assert points_by_name(text, encoding) == {"loss": [(1, 0.5), (2, 0.25)]}


def test_each_column_has_the_rows_in_which_it_is_filled():
    text = "epoch,step,loss,val_loss\n0,10,0.9,\n0,20,,1.0\n1,30,0.7,\n1,40,,0.8\n"
    points = points_by_name(text)
    assert points["loss"] == [(10, 0.9), (30, 0.7)]
    assert points["val_loss"] == [(20, 1.0), (40, 0.8)]


def test_with_no_counter_that_rises_the_lines_are_counted():
    assert points_by_name("step,loss\n5,0.5\n1,0.25\n")["loss"] == [(2, 0.5), (3, 0.25)]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (f"{CLEAN}3,nan\n4,nan\n5,inf\n", "loss is not a number in 3 rows, first in line 4."),
        (f"{CLEAN}3", "1 row cannot be read. a.csv, line 4: there are fewer cells than columns."),
        ("1,2\n3,4\n", "It is not plotted. It needs a first line that names its columns."),
        ("a,a\n1,2\n", "It is not plotted. a.csv, line 1: the column 'a' comes twice."),
    ],
)
def test_what_is_not_plotted_is_named(text, note):
    assert plots.of("a.csv", text.encode()).notes == [note]


def test_a_long_file_is_thinned_and_keeps_its_last_row():
    text = "step,loss\n" + "".join(f"{step},{step}\n" for step in range(12_000))
    result = plots.of("a.csv", text.encode())
    assert result.notes == ["It is long, so one row in 3 is plotted."]
    assert result.plots[0].last == (11_999, 11_999)


@pytest.mark.parametrize(
    ("values", "polyline"), [("7\n7", "0.0,50.0 1000.0,50.0"), ("-1e308\n1e308", "0.0,100.0 1000.0,0.0")]
)
def test_a_flat_or_a_huge_curve_is_drawn(values, polyline):
    (plot,) = plots.of("a.csv", f"loss\n{values}".encode()).plots
    assert plot.polyline == polyline
