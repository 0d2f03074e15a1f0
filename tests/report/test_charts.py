from ogfcloud.report.charts import chart, to_png


def test_text_is_never_read_as_mathtext():
    def draw(text):
        axes = chart(text, text)
        axes.barh([text], [1], label=text)
        return to_png(axes)

    assert draw(r"$\frac$") != draw("frac")
