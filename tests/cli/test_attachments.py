"""Files, folders, images, PDFs and pipes that go with a message."""

import base64
import io
import json
import os
import re
import sys
import threading

import pytest
from PIL import Image

from benthic import create_deep_agent
from benthic._core.models import resolve_model
from benthic._files.paths import ProjectPaths
from benthic.cli.session import attachments
from benthic.cli.session.attachments import Unattachable, from_media, from_pipe
from benthic.cli.session.events import NotAttached
from benthic.cli.session.project import Project
from benthic.cli.session.user_message import UserMessage
from benthic.testing import call
from tests.support.command import served_by
from tests.support.media import image, pdf
from tests.support.providers import HttpError, ModelServer

PNG, PDF = image(), pdf()


def encoded(data):
    return base64.b64encode(data).decode()


def compose(folder, text, model=None, **options):
    message = UserMessage(Project(folder, None, ProjectPaths(str(folder))), model, **options)
    messages = message.compose(text)
    warnings = [event.text for event in message.events if isinstance(event, NotAttached)]
    return [each.name for each in message.attachments], warnings, messages


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("see @src/a.py, then @src/a.py:12 and (@src/a.py#L3).", ["/src/a.py"]),
        ("what is in @src/?", ["/src/"]),
        ("看看@src/a.py。", ["/src/a.py"]),
        ('@"my notes.txt"', ["/my notes.txt"]),
        ("@'my notes.txt' please", ["/my notes.txt"]),
        (r"@my\ notes.txt please", ["/my notes.txt"]),
        ("@my notes.txt and @/src/a.py's end", ["/my notes.txt", "/src/a.py"]),
        ("is @Shot at 9.41 AM.png right?", ["/Shot at 9.41\u202fAM.png"]),
        ("ann@src @@ -1 +1 @@ @ `@property` @app.get('/')\n```\n@cache\n```", []),
    ],
)
def test_names_are_found_as_people_type_them(project, text, names):
    (project / "src").mkdir()
    (project / "src/a.py").write_text("A = 1\n")
    (project / "my notes.txt").write_text("Notes.")
    (project / "Shot at 9.41\u202fAM.png").write_bytes(PNG)
    assert compose(project, text)[:2] == (names, [])


def test_what_cant_be_attached_is_named_with_the_reason(project):
    files = {"cut.png": PNG[:-30], "a.zip": b"PK\3\4\0\0", "none.png": b"", "locked.pdf": pdf(password="x")}
    files |= {"cut.pdf": PDF[:200], "page.png": b"<html>", "scan.pdf": pdf("")}
    for name, data in files.items():
        (project / name).write_bytes(data)
    with (project / "huge.png").open("wb") as huge:
        huge.truncate(30_000_000)
    os.mkfifo(project / "pipe")
    (project.parent / "out.txt").write_text("private")
    (project.parent / "out.png").write_bytes(PNG)
    (project / "link.txt").symlink_to("../out.txt")
    reasons = {
        "cut.png": "damaged",
        "a.zip": "not text, an image or a PDF",
        "none.png": "empty",
        "locked.pdf": "encrypted",
        "cut.pdf": "damaged",
        "page.png": "not an image",
        "scan.pdf": "holds no text",
        "huge.png": "limit of 20 MB",
        "pipe": "not a regular file",
        "link.txt": "outside the project",
        "../out.png": "--image",
        "missing": "No such file, so not attached: @missing",
        "nul\0" + "x" * 300: "No such file",
    }
    for name, reason in reasons.items():
        attached, [warning], messages = compose(project, f"see @{name}.")
        assert reason in warning and not attached and len(messages) == 1, name
    assert compose(project, "@../out.png @../out.txt", media_from_anywhere=True)[0] == [
        str(project.parent / "out.png")
    ]
    assert "private" in compose(project, "@../out.txt", readable=[project.parent])[2][1].text


def test_a_long_file_and_a_full_folder_are_cut_and_say_so(project):
    (project / "long.txt").write_bytes("".join(f"é{n}\r\n" for n in range(3000)).encode("utf-16"))
    for n in range(250):
        (project / f"{n:03}").touch()
    _, _, (_, file, folder) = compose(project, "@long.txt @./")
    assert file.text.endswith("é1998\né1999\n[It goes on: use read_file.]\n</file>")
    assert folder.text.endswith("199\n[51 more: use ls or glob.]\n</folder>")
    attached, warnings, _ = compose(project, " ".join(f"@{n:03}" for n in range(21)))
    assert len(attached) == 20 and "at most 20 files" in warnings[0]


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return image("JPEG", exif=exif)


@pytest.mark.parametrize(
    ("data", "kind", "size", "pixel"),
    [
        (image("JPEG"), "JPEG", (8, 6), (255, 0, 0)),
        (image("BMP"), "PNG", (8, 6), (255, 0, 0)),
        (image("JPEG", mode="CMYK", colour=(0, 255, 255, 0)), "JPEG", (8, 6), (255, 0, 0)),
        (image(size=(4000, 100)), "PNG", (2000, 50), (255, 0, 0)),
        (image("TIFF", mode="I;16", colour=32768), "PNG", (8, 6), (128, 128, 128)),
        (image("GIF", save_all=True, append_images=[Image.new("RGB", (8, 6))]), "PNG", (8, 6), (255, 0, 0)),
        (turned(), "JPEG", (6, 8), (255, 0, 0)),
    ],
    ids=["misnamed", "bmp", "cmyk", "wide", "16-bit", "animated", "turned"],
)
def test_an_image_is_sent_in_a_form_that_providers_take(data, kind, size, pixel):
    attachment = from_media("a.png", data)
    sent = Image.open(io.BytesIO(attachment.data))
    assert (sent.format, attachment.mime_type, sent.size) == (kind, f"image/{kind.lower()}", size)
    assert sent.convert("RGB").getpixel((1, 1)) == pytest.approx(pixel, abs=3)


def test_limits_on_pixels_and_pages(monkeypatch):
    assert "[Page 101 of 101]\nHigh tide" in from_media("a.pdf", pdf(pages=101)).text
    assert "High tide" in from_media("a.pdf", pdf(password="")).text
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 40)
    with pytest.raises(Unattachable, match="too many pixels"):
        from_media("a.png", PNG)


@pytest.mark.parametrize(
    ("model", "path", "blocks"),
    [
        ("openai:gpt-4.1", "/v1", ['"type": "image_url"', '"type": "file"', '"filename": "the plan.pdf"']),
        ("openai:gpt-5.6", "/v1", ['"input_image"', '"input_file"', '"filename": "the plan.pdf"']),
        ("anthropic:claude-sonnet-4-6", "", ['"media_type": "image/png"', '"type": "document"']),
        ("ollama:gemma3:27b", "", ['"images": ["', "High tide at noon"]),
        ("openai:a-local-model", "/v1", ['"type": "image_url"', "High tide at noon"]),
    ],
)
def test_each_client_sends_its_own_blocks(benthic, project, model, path, blocks):
    (project.parent / "a shot.png").write_bytes(PNG)
    (project / "the plan.pdf").write_bytes(PDF)
    with ModelServer(["Seen."]) as server:
        flags = ["--model", model, "--base-url", server.url + path, "--no-learning", "--profile", "standard"]
        flags += ["--openai-api", "responses"] if "5.6" in model else []
        ran = benthic("--image", "../a shot.png", "run", "read @the plan.pdf", *flags)
    assert ran.out == "Seen.\n" and "Attached ../a shot.png (8×6)." in ran.err
    body = json.dumps(server.requests[0].body)
    assert all(each in body for each in [*blocks, encoded(PNG)])
    assert (encoded(PDF) in body) == ("High tide at noon" not in blocks) and "document-" not in body


def test_bedrock_gets_names_that_it_allows(project, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    (project / "a.v2.pdf").write_bytes(PDF)
    (project / "a.png").write_bytes(PNG)
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret", "region_name": "us-east-1"}
    with ModelServer(["Seen."]) as server:
        model = resolve_model(
            "bedrock_converse:us.anthropic.claude-sonnet-5-5", endpoint_url=server.url, **keys
        )
        model.profile = {"pdf_inputs": True}
        create_deep_agent(model).invoke({"messages": compose(project, "@a.v2.pdf @a.png", model)[2]})
    blocks = {
        kind: value
        for each in server.requests[0].body["messages"][0]["content"]
        for kind, value in each.items()
    }
    assert re.fullmatch(r"[a-z0-9-]+", blocks["document"]["name"])
    assert blocks["image"] == {"format": "png", "source": {"bytes": encoded(PNG)}}


def test_a_pdf_in_the_thread_doesnt_stop_ollama(benthic, project):
    (project / "a.pdf").write_bytes(PDF)
    with ModelServer(["Seen.", "Still here."]) as server:
        benthic("run", "@a.pdf", "-t", "job", *served_by(server))
        ran = benthic("run", "and?", "-t", "job", "-m", "ollama:gemma3:27b", "--base-url", server.url)
    assert ran.out == "Still here.\n" and "/a.pdf was not attached" in str(server.requests[1].body)


def test_a_model_without_vision_is_sent_no_image(benthic, project):
    (project / "a.png").write_bytes(PNG)
    with ModelServer(["Blind."]) as server:
        flags = [
            *served_by(server),
            "--model",
            "openai:text-embedding-3-small",
        ]  # its profile rules images out
        refused = benthic("run", "look", "--image", "a.png", "--json", *flags)
        assert refused.status == 2 and "takes no images" in json.loads(refused.out)["error"]
        assert benthic("threads").out == ""
        assert (
            "No such file" in json.loads(benthic("run", "look", "-i", "b.png", "--json", *flags).out)["error"]
        )
        warned = benthic("run", "look at @a.png", *flags)
    assert warned.status == 0 and "Can't attach /a.png: this model takes no images." in warned.err
    assert encoded(PNG) not in str(server.requests[0].body)


def test_an_image_that_the_server_refuses_leaves_the_thread_usable(benthic, project):
    (project / "a.png").write_bytes(PNG)
    with ModelServer([HttpError(400, "Could not process image"), "I can't see it.", "Yes."]) as server:
        first = benthic("run", "look at @a.png", "-t", "job", *served_by(server))
        second = benthic("run", "still there?", "-t", "job", *served_by(server))
    assert (first.out, second.out) == ("I can't see it.\n", "Yes.\n")
    assert "The provider refused /a.png" in first.err and "Could not process image" in first.err
    assert [encoded(PNG) in str(each.body) for each in server.requests] == [True, False, False]


@pytest.fixture
def pipe(monkeypatch):
    """The writing end of a pipe that is stdin."""
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as end:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield end


@pytest.mark.parametrize("command", [["run", "explain"], ["explain this"]])
def test_what_is_piped_in_is_attached_and_isnt_the_users_words(benthic, pipe, command):
    pipe.write("\x1b[31m错误\x1b[0m in @nowhere\r\n".encode())
    pipe.close()
    with ModelServer(["Explained."]) as server:
        ran = benthic(*command, *served_by(server))
    assert ran.out == "Explained.\n" and "not attached" not in ran.err
    assert server.requests[0].messages[1].text == (
        f"{command[-1]}\n\n<piped_input>\n错误 in @nowhere\n\n</piped_input>"
    )
    assert benthic("threads").out.endswith(f"\t{command[-1]}\n")


@pytest.mark.parametrize(("written", "word"), [(b"", "nothing has come"), (b"a line", "so far")])
def test_a_pipe_that_never_closes_is_given_up_on(benthic, pipe, monkeypatch, written, word):
    monkeypatch.setattr(attachments, "_SILENT_SECONDS" if written else "_FIRST_BYTE_SECONDS", 0.01)
    pipe.write(written)
    with ModelServer(["Done."]) as server:
        ran = benthic("run", "go", *served_by(server))
    assert ran.status == 0 and word in ran.err and written.decode() in server.requests[0].messages[1].text


def test_flags_make_it_wait_for_stdin_or_leave_it_alone(benthic, pipe, monkeypatch):
    monkeypatch.setattr(attachments, "_SILENT_SECONDS", 0)
    pipe.write(b"early ")
    with ModelServer(["Done."] * 2) as server:
        benthic("run", "go", "--no-stdin", *served_by(server))
        threading.Timer(0.2, lambda: (pipe.write(b"late"), pipe.close())).start()
        benthic("run", "go", "--stdin", *served_by(server))
    assert server.requests[0].messages[1].text == "go" and "early late" in server.requests[1].messages[1].text


def test_a_long_log_can_be_searched_and_an_endless_one_is_cut(benthic, tmp_path, monkeypatch):
    (tmp_path / "log").write_text("".join(f"row {n}\n" for n in range(40_000)))
    search = call("grep", pattern="row 23456", path="/conversation_history", output_mode="content")
    with ModelServer([search, "Found."]) as server, (tmp_path / "log").open() as log:
        monkeypatch.setattr(sys, "stdin", log)
        assert benthic("run", "find it", *served_by(server)).status == 0
    assert server.requests[0].tokens < 10_000 and "row 23456" in server.requests[1].messages[-1].text
    cut = from_pipe(b"start\n" + b"middle\n" * 200_000 + b"end").text
    assert cut.startswith("start") and cut.endswith("end") and "400,009 characters are left out" in cut
    with open("/dev/zero") as endless:
        monkeypatch.setattr(sys, "stdin", endless)
        refused = benthic("run", "go")
    assert refused.status == 2 and "over 20 MB" in refused.err and "not text" in refused.err
