import json

import nbformat
import pytest
from nbformat import v4

import tokentree
from tests.tasks.edit.scripted import MEANT, Scripted, padding, renaming, swapping

OUTPUT = v4.new_output("stream", text="'red' rain_mm\n")


def notebook(*more):
    cells = [
        v4.new_markdown_cell("# Rain\n\nIn 'red', café."),
        v4.new_code_cell("%matplotlib inline\nplot = print"),
    ]
    cells += [v4.new_code_cell("plot('red')", outputs=[OUTPUT]), *map(v4.new_code_cell, more)]
    return nbformat.writes(v4.new_notebook(cells=cells)) + "\n"


def cells(text):
    content = nbformat.reads(text, 4)
    nbformat.validate(content)
    return content.cells


@pytest.mark.parametrize("name", ["a.ipynb", None])
@pytest.mark.parametrize("more", [[], [padding()]], ids=["short", "long"])
def test_only_the_cells_source_changes(name, more):
    text = notebook(*more)
    result = Scripted(swapping("plot('red')", 'plot("navy")'), "plot").edit(
        text, "Use `plot('red')`.", filename=name
    )
    assert result.text == text.replace("plot('red')", json.dumps('plot("navy")')[1:-1])
    assert (cells(result.text)[2].outputs, len(result.changes)) == ([OUTPUT], 1)


def test_a_rename_reaches_every_line_of_a_cell_and_no_output():
    text = json.dumps(nbformat.reads(notebook("rain_mm = 1\nrain_mm += 2", padding()), 4))
    new = Scripted(None, *renaming("rain_mm", "depth")).edit(text, "Rename rain_mm to depth.", filename="a.ipynb")
    assert (cells(new.text)[3].source, cells(new.text)[2].outputs) == ("depth = 1\ndepth += 2", [OUTPUT])


def test_cells_can_be_added_and_removed_and_their_prose_changed():
    def rewrite(text):
        kept = text[: text.index("# %% code cell 3")].replace("# Rain", "# Snow")
        return f"{kept}# %% markdown cell 9\n# Done.\n"

    new = cells(Scripted(rewrite, MEANT).edit(notebook(), "Change it.", filename="a.ipynb").text)
    assert [(cell.cell_type, cell.source[:6]) for cell in new] == [
        ("markdown", "# Snow"),
        ("code", "%matpl"),
        ("markdown", "Done."),
    ]


def test_code_in_cells_is_guarded():
    with pytest.raises(tokentree.EditError, match="not valid python"):
        Scripted(swapping("plot('red')", "plot('red'")).edit(notebook(), "Change it.", filename="a.ipynb")


@pytest.mark.parametrize("name", ["a.ipynb", "A.IPYNB", None])
def test_a_magic_hides_no_undefined_name(name):
    with pytest.raises(tokentree.EditError, match="uses draw"):
        Scripted(swapping("plot('red')", "draw('red')")).edit(notebook(), "Change it.", filename=name)


@pytest.mark.parametrize(
    ("text", "scope", "cause"),
    [("{", "auto", "not a notebook"), ("[]", "auto", "not a notebook"), (notebook(), (1, 2), "by cell")],
)
def test_what_cannot_be_edited_by_cell_is_refused(text, scope, cause):
    with pytest.raises(tokentree.InputError, match=cause):
        Scripted().edit(text, "Change it.", filename="a.ipynb", scope=scope)
