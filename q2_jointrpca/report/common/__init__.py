"""What all pages share: their elements, charts, sections and the HTML writer."""
