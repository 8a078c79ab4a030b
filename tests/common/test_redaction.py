import traceback
from urllib.parse import quote

import pytest

from tests.imagery import add_haze, generate_surface, run_cli, to_digital_numbers, write_raster
from tests.io.rasters import read_pixels
from unhaze.common.redaction import redact_url
from unhaze.errors import InputError

SECRET = "s3cret"
SIGNED_URL = f"https://host.invalid/a.tif?sig={SECRET}"
ENCODED_URL = quote(SIGNED_URL, safe="")
URL_FORMS = {
    "query": lambda url: f"{url}?sig={SECRET}",
    "slash_in_query": lambda url: f"{url}?sig=a/{SECRET}",
    "password": lambda url: url.replace("://", f"://user:{SECRET}@"),
    "encoded": lambda url: "/vsicurl?url=" + quote(f"{url}?sig={SECRET}", safe=""),
    "option": lambda url: f"/vsicurl?cookie={SECRET}&url={quote(url, safe='')}",
}


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        (SIGNED_URL, "https://host.invalid/a.tif"),
        (f"https://me:{SECRET}@host.invalid/a.tif#token={SECRET}", "https://host.invalid/a.tif"),
        (f"ftp://me:a/{SECRET}@host.invalid/a.tif", "ftp://host.invalid/a.tif"),
        (f"/vsicurl/me:{SECRET}@host.invalid/a.tif?{SECRET}", "/vsicurl/host.invalid/a.tif"),
        (f"/vsicurl?url={ENCODED_URL}", "/vsicurl/https://host.invalid/a.tif"),
        (f"/vsicurl/url={ENCODED_URL}", "/vsicurl/https://host.invalid/a.tif"),
        (
            f"/vsicurl?header.Authorization=Bearer {SECRET}&url={ENCODED_URL}",
            "/vsicurl/https://host.invalid/a.tif",
        ),
        (f"/vsicached?file=/vsicurl/{ENCODED_URL}", "/vsicurl/https://host.invalid/a.tif"),
        (
            f"/vsizip/{{/vsicurl?url={ENCODED_URL}}}/b.tif",
            "/vsizip/{/vsicurl/https://host.invalid/a.tif}/b.tif",
        ),
        (f'NETCDF:"/vsicurl/{SIGNED_URL}":b', 'NETCDF:"/vsicurl/https://host.invalid/a.tif":b'),
        (f"/vsicrypt/key={SECRET},file=a.tif", "/vsicrypt/key=***,file=a.tif"),
        (f"PG:dbname=a password='{SECRET} x' table=b", "PG:dbname=a password=*** table=b"),
    ],
)
def test_credentials_are_removed(location, expected):
    assert redact_url(location) == expected


@pytest.mark.parametrize(
    "location",
    ["why?x=1.tif", "me@home/key=1#2.tif", r"C:\key=1.tif", "http://host.invalid:80/a@2x.tif"],
)
def test_name_without_credentials_is_unchanged(location):
    assert redact_url(location) == location


@pytest.fixture
def scene_path(tmp_path):
    return write_raster(
        tmp_path / "a.tif", to_digital_numbers(add_haze(generate_surface())), compress="deflate"
    )


@pytest.mark.parametrize("form", URL_FORMS)
def test_outputs_hold_no_secret(scene_path, server, tmp_path, capfd, form):
    url = URL_FORMS[form](f"{server}/a.tif")
    output_directory = tmp_path / "out"
    results = [
        run_cli("run", url, "-o", f"{output_directory}/", "--method", "dark-channel", "--json"),
        run_cli("info", url),
        run_cli("compare", url, url, "-o", output_directory / "page.html"),
        run_cli("info", url, url),
    ]
    assert [result.status for result in results] == [0, 0, 0, 2]
    assert SECRET not in str(results) + str(capfd.readouterr())
    assert sorted(path.name for path in output_directory.iterdir()) == ["a.tif", "page.html"]
    assert not any(SECRET.encode() in path.read_bytes() for path in output_directory.iterdir())


@pytest.mark.parametrize("form", URL_FORMS)
def test_errors_and_tracebacks_hold_no_secret(scene_path, server, tmp_path, capfd, form):
    content = scene_path.read_bytes()
    (tmp_path / "truncated.tif").write_bytes(content[: len(content) // 2])
    (tmp_path / "header.tif").write_bytes(content[:8])
    (tmp_path / "text.tif").write_text("not a raster")
    for name in ("absent.tif", "truncated.tif", "header.tif", "text.tif"):
        url = URL_FORMS[form](f"{server}/{name}")
        for source, options in ((url, {}), (scene_path, {"mask": url})):
            with pytest.raises(InputError, match=name) as caught:
                read_pixels(source, **options)
            assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert SECRET not in str(capfd.readouterr())


def test_signed_source_of_a_local_vrt_is_redacted(server, tmp_path):
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{index}"><SimpleSource><SourceFilename>'
        f"/vsicurl/{server}/absent.tif?sig={SECRET}</SourceFilename></SimpleSource></VRTRasterBand>"
        for index in (1, 2, 3)
    )
    path = tmp_path / "a.vrt"
    path.write_text(f'<VRTDataset rasterXSize="8" rasterYSize="8">{bands}</VRTDataset>')
    with pytest.raises(InputError) as caught:
        read_pixels(path)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
