"""Small images and PDFs, made on the spot."""

import io

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def image(kind="PNG", size=(8, 6), mode="RGB", colour="red", **options):
    saved = io.BytesIO()
    Image.new(mode, size, colour).save(saved, kind, **options)
    return saved.getvalue()


def pdf(text="High tide at noon", pages=1, password=None):
    def names(**values):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})

    font = names(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    writer, saved = PdfWriter(), io.BytesIO()
    for _ in range(pages):
        page, content = writer.add_blank_page(200, 100), DecodedStreamObject()
        content.set_data(f"BT /F1 12 Tf 10 50 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
        page[NameObject("/Resources")] = names(Font=names(F1=font))
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(saved)
    return saved.getvalue()
