import tokentree


def test_the_version_needs_no_command_and_all_else_does(run):
    assert run(None, "--version").out == f"tokentree {tokentree.__version__}\n"
    done = run(None, "--")
    assert (done.code, "Missing command" in done.err) == (2, True)
