"""Step 1: takes the text out of a web page."""

from html.parser import HTMLParser

import qfaas


class VisibleText(HTMLParser):
    def __init__(self):
        super().__init__()
        self.pieces = []

    def handle_data(self, data):
        if self.cdata_elem is None:  # Outside <script> and <style>.
            self.pieces.append(data)


def handle(event, context):
    page = VisibleText()
    page.feed(event.body.decode(errors="replace"))
    page.close()
    answer = qfaas.post("redact", data=" ".join(page.pieces), timeout=10)
    # Each hop adds itself to Server-Timing, so passing the headers back shows the first caller all of them.
    return {"statusCode": answer.status_code, "body": answer.text, "headers": answer.headers}
