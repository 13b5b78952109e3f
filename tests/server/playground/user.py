"""What a user does in a panel."""

from playwright.sync_api import expect

PANELS = "heal", "choose", "beams", "chat", "edit", "extract"


def start(page, panel, **fields):
    for name, value in fields.items():
        field = page.locator(f"#{panel} [name={name}]").first
        if isinstance(value, bool):
            field.set_checked(value)
        elif name in ("think", "toolChoice"):
            field.select_option(value)
        else:
            field.fill(str(value))
    page.locator(f"#{panel} button:not([type])").press("Enter")


def outcome(page, panel):
    expect(page.locator(f"#{panel} [name=stop]")).to_be_disabled()
    return page.inner_text(f"#{panel} output")


def run(page, panel, **fields):
    """The sentence that the panel ends with."""
    start(page, panel, **fields)
    return outcome(page, panel)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def select(page, first, last):
    page.locator("#heal textarea").evaluate("(field, ends) => field.setSelectionRange(...ends)", [first, last])
