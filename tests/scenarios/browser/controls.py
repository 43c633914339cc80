def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def ask(within, label):
    """Open a question, and return its form."""
    within.get_by_text(f"{label}…", exact=True).click()
    return within.locator(".ask[open] form")


def log_in(page, token):
    page.get_by_label("Token").fill(token)
    button(page, "Log in").click()
    button(page, "Log out").wait_for()
