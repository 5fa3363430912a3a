import numpy as np
import pytest
from PIL import Image, ImageOps

from wrlib.pages.layout_files import marked_text, read_text_lines, with_layout_file
from wrlib.pages.scans import Page, read_scan

# A scan of 200 × 300 pixels, with writing in one corner.
SCAN = np.full((300, 200), 230, np.uint8)
SCAN[30:120, 20:100] = np.random.default_rng(0).integers(0, 150, (90, 80))
BOX = 20, 30, 80, 90


def line(box=BOX, more=""):
    return '<TextLine HPOS="{}" VPOS="{}" WIDTH="{}" HEIGHT="{}" {}/>'.format(*box, more)


def alto(content=None, size=(200, 300), unit="pixel", pages=1):
    stated = 'WIDTH="{}" HEIGHT="{}"'.format(*size) if size else ""
    tags = "".join(
        f'<OtherTag ID="{n}" LABEL="{name}"/>'
        for n, name in enumerate(("MainZone:column#1", "MarginTextZone:note", "NumberingZone"))
    )
    return (
        f'<alto xmlns="http://www.loc.gov/standards/alto/ns-v4#"><Description><MeasurementUnit>{unit}'
        f"</MeasurementUnit></Description><Tags>{tags}</Tags><Layout>"
        f"{f'<Page {stated}>{content or line()}</Page>' * pages}</Layout></alto>"
    )


def page_xml(content):
    return f'<PcGts xmlns="urn:page"><Page imageWidth="200" imageHeight="300">{content}</Page></PcGts>'


@pytest.fixture
def marked(tmp_path):
    def mask_and_note(xml, scan=SCAN, orientation=1, **options):
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(scan).save(path := tmp_path / "a.png", exif=exif, **options)
        (tmp_path / "a.xml").write_text(xml)
        grey = read_scan(path)
        mask, note = marked_text(Page(path), grey)
        if mask is None:
            return note
        inside, writing = np.array(Image.fromarray(mask).resize(grey.shape[::-1], 0)) > 0, grey < 200
        assert note == ""
        return "on the writing" if (inside & writing).sum() > 0.85 * (inside | writing).sum() else "elsewhere"

    return mask_and_note


OTHER = line((120, 200, 60, 60))
COORDS, FAR = '<Coords points="20,30 100,30 100,120 20,120"/>', '<Coords points="120,200 180,200 180,260"/>'
POINTS = "".join(f'<Point x="{x}" y="{y}"/>' for x, y in [(20, 30), (100, 30), (100, 120), (20, 120)])


@pytest.mark.parametrize(
    "xml",
    [
        alto(size=None),
        alto(size=(0, 0)),
        alto(line([3 * n for n in BOX]), (600, 901)),
        alto(line([n * 2 for n in BOX]), None, "mm10"),
        alto(line([n * 1200 / 127 for n in BOX]), None, "inch1200"),
        alto(f'<TextBlock TAGREFS="0">{line()}</TextBlock><TextBlock TAGREFS="1">{OTHER}</TextBlock>'),
        alto(f'<ComposedBlock TAGREFS="x 2"><TextBlock>{OTHER}</TextBlock></ComposedBlock>{line()}'),
        alto(f"<RightMargin><TextBlock>{OTHER}</TextBlock></RightMargin><PrintSpace>{line()}</PrintSpace>"),
        page_xml(f"<TextRegion><TextLine><Coords>{POINTS}</Coords></TextLine></TextRegion>"),
        page_xml(
            f'<TextRegion type="heading">{COORDS}</TextRegion><TextRegion type="page-number">{FAR}</TextRegion>'
        ),
        page_xml(
            f'<TextRegion>{COORDS}</TextRegion><TextRegion custom="structure {{type:marginalia;}}">'
            f"<TextLine>{FAR}</TextLine></TextRegion>"
        ),
    ],
)
def test_the_main_text_is_fitted_to_the_scan(marked, xml):
    assert marked(xml, dpi=(127, 127)) == "on the writing"


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("has_size", [True, False])
def test_a_layout_may_describe_the_scan_before_or_after_its_turn(marked, orientation, has_size):
    assert marked(alto(size=has_size and (200, 300)), orientation=orientation) == "on the writing"
    image = Image.fromarray(SCAN)
    image.getexif()[274] = orientation
    upright = ImageOps.exif_transpose(image)
    left, top, right, bottom = upright.point(lambda tone: tone < 200).getbbox()
    xml = alto(line((left, top, right - left, bottom - top)), has_size and upright.size)
    assert marked(xml, orientation=orientation) == "on the writing"


def test_a_layout_in_the_oblong_pixels_of_a_fax(marked):
    assert marked(alto(), dpi=(200, 100)) == "on the writing"


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (alto(size=(300, 200)), "a.xml describes a page of 300 × 200, which has other proportions"),
        (alto(size=(200, 320)), "other proportions"),
        (alto(line((60, 90, 240, 270)), None), "a.xml has outlines beyond its page"),
        (alto(size=None, unit="mm10"), "a.xml measures in mm10, but states no page size"),
        (alto(pages=2), "a.xml describes 2 page(s), but the scan has 1"),
        (alto(line(more='TAGREFS="1"')), "a.xml marks no main text"),
        (alto(line((20, 30, "nan", 9))), "a.xml cannot be read"),
        (alto()[:-9], "a.xml cannot be read"),
    ],
)
def test_a_layout_that_does_not_fit_is_set_aside(marked, xml, cause):
    assert cause in marked(xml)


def test_a_turn_that_the_writing_does_not_settle_is_not_guessed(marked):
    assert "before or after the turn" in marked(alto(), np.minimum(SCAN, SCAN[::-1, ::-1]), orientation=3)


def test_other_xml_is_no_layout(marked):
    assert marked("<TEI><text/></TEI>") == ""


HEIGHTS = range(36, 120, 13)  # of seven lines that together cover the writing


def text_lines(outline=True, baseline=True, heights=HEIGHTS):
    """PAGE lines whose outlines, if they have any, are only two pixels high."""
    coords = '<Coords points="20,{0} 100,{0} 100,{1} 20,{1}"/>' * outline
    base = '<Baseline points="20,{1} 100,{1}"/>' * baseline
    return "".join(f"<TextLine>{coords}{base}</TextLine>".format(y - 2, y) for y in heights)


@pytest.mark.parametrize(
    "xml",
    [
        page_xml(f"<TextRegion>{text_lines()}</TextRegion>"),
        page_xml(f"<TextRegion>{text_lines(outline=False)}</TextRegion>"),
        page_xml(f"<TextRegion>{text_lines(baseline=False)}</TextRegion>"),
        page_xml(f"<TextRegion>{COORDS}{text_lines(heights=[40, 53])}</TextRegion>"),
        alto("".join(f'<TextLine BASELINE="20 {y} 100 {y}"/>' for y in HEIGHTS)),
        alto("".join(line((20, y, 80, 0), f'BASELINE="{y}"') for y in HEIGHTS)),
        alto(line((20, 30, 80, 20)) + '<TextBlock HPOS="20" VPOS="50" WIDTH="80" HEIGHT="70"/>'),
    ],
)
def test_baselines_and_blocks_make_up_for_poor_outlines(marked, xml):
    assert marked(xml) == "on the writing"


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (alto(line((20, 30, 80, 12))), "a.xml marks only a small part of a text"),
        (alto(OTHER), "a.xml marks parts of the page that have less writing"),
        (alto('<TextBlock HPOS="0" VPOS="0" WIDTH="200" HEIGHT="300"/>'), "a.xml marks the whole page"),
    ],
)
def test_a_layout_that_does_not_single_out_the_writing_is_set_aside(marked, xml, cause):
    assert cause in marked(xml)


@pytest.mark.parametrize("folders", [("alto", "page"), ("page", "alto")])
def test_of_several_layout_files_the_one_that_knows_the_margin_is_taken(marked, tmp_path, folders):
    margin = line((20, 90, 80, 30), 'TAGREFS="1"')
    for folder, xml in zip(folders, (alto(), alto(line((20, 30, 80, 55)) + margin)), strict=True):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.xml").write_text(xml)
    marked("<TEI/>")
    mask, note = marked_text(Page(tmp_path / "a.png"), SCAN)
    assert (mask[200, 300], mask[350, 300], note) == (1, 0, "")
    assert len(with_layout_file(tmp_path / "a.png")) == 4


def test_text_lines_come_in_the_pixels_of_the_scan(marked, tmp_path):
    marked(page_xml(f"<TextRegion>{text_lines(heights=[40, 53])}</TextRegion>"))
    first, _ = read_text_lines(Page(tmp_path / "a.png"), (600, 400))
    assert (first.outline[0].tolist(), first.baseline.tolist()) == ([40, 76], [[40, 80], [200, 80]])
    marked(alto())
    with pytest.raises(ValueError, match="with a polygon for each text line"):
        read_text_lines(Page(tmp_path / "a.png"), (600, 400))


def test_outlines_that_cut_through_every_letter_give_way_to_the_baselines(tmp_path):
    grey, baselines = np.full((1000, 1000), 255, np.uint8), range(200, 800, 40)
    for y in baselines:
        grey[y - 20 : y, 200:800:8] = 0
    Image.fromarray(grey).save(tmp_path / "a.png")
    lines = "".join(line((200, y - 14, 600, 14), f'BASELINE="{y}"') for y in baselines)
    (tmp_path / "a.xml").write_text(alto(lines, size=(1000, 1000)))
    mask, _ = marked_text(Page(tmp_path / "a.png"), grey)
    assert mask[grey == 0].all()


def test_the_layout_of_another_scan_is_set_aside_but_a_renamed_one_is_used(marked, tmp_path):
    named = (
        "<Description><sourceImageInformation><fileName>D:\\old\\b.png</fileName></sourceImageInformation>"
    )
    region = page_xml(f"<TextRegion>{COORDS}</TextRegion>")
    for xml in alto().replace("<Description>", named), region.replace("<Page", '<Page imageFilename="b.png"'):
        assert marked(xml) == "on the writing"
        (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes())
        assert marked(xml) == "on the writing"
        Image.fromarray(SCAN[::-1]).save(tmp_path / "b.png")
        assert "a.xml was made for another scan, b.png" in marked(xml)
        (tmp_path / "b.png").unlink()
