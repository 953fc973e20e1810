"""Rich results, with the fields that E2B's clients read."""

import base64

from harness import Case


class Values(Case):
    def test_json_and_text(self):
        self.assertEqual(self.ok("'no quotes'").text, "no quotes")
        result = self.ok("import numpy; {'a': [numpy.int64(1), float('nan')], 2: None}").results[0]
        self.assertEqual(result["json"], {"a": [1, None], "2": None})
        self.assertNotIn("json", self.ok("loop = []; loop.append(loop); loop").results[0])
        raw = self.ok("display({'text/latex': 'x', 'a/b': [float('inf')]}, raw=True)").results[0]
        self.assertEqual((raw["latex"], list(raw["extra"]), raw["is_main_result"], "text" in raw), ("x", ["a/b"], False, False))

    def test_tables(self):
        result = self.ok("import pandas; t = pandas.DataFrame({'k': ['a', 'a'], 'n': [1.5, None], 'd': pandas.to_datetime(['2024-01-02', None])}); t").results[0]
        self.assertEqual(result["data"], {"k": ["a", "a"], "n": [1.5, None], "d": ["2024-01-02T00:00:00", None]})
        self.assertIn("<table", result["html"])
        self.assertEqual(self.ok("t.groupby('k')[['n']].sum()").results[0]["data"], {"k": ["a"], "n": [1.5]})
        self.assertEqual(set(self.ok("pandas.DataFrame({'n': range(300_000)})").results[0]), {"type", "is_main_result", "text", "html"})

    def test_pillow(self):
        for last in "image", "image.show()", "image.save('/tmp/saved.png')":
            (result,) = self.ok("from PIL import Image; image = Image.new('RGB', (4, 4))\n" + last).results
            self.assertEqual(base64.b64decode(result["png"])[:4], b"\x89PNG", last)


class Charts(Case):
    def chart(self, code, **wanted):
        (result,) = self.ok(f"import matplotlib.pyplot as plt, pandas, datetime\n{code}\nplt.show()").results
        self.assertEqual(base64.b64decode(result["png"])[:4], b"\x89PNG")
        self.assertEqual({name: result["chart"].get(name) for name in wanted}, wanted)
        return result["chart"]

    def test_line(self):
        chart = self.chart(
            "plt.plot([1, 2], [10, 100], label='up'); plt.axhline(50); plt.yscale('log'); plt.title('T'); plt.xlabel('Time (s)')",
            type="line", title="T", x_label="Time (s)", x_unit="s", y_label=None, x_scale="linear", y_scale="log",
            elements=[{"label": "up", "points": [[1, 10], [2, 100]]}],
        )
        self.assertEqual(len(chart["x_ticks"]), len(chart["x_tick_labels"]))

    def test_dates_and_categories(self):
        chart = self.chart("plt.plot([datetime.date(2024, 1, 1), datetime.date(2024, 1, 3)], ['a', 'b'])", x_scale="datetime", y_scale="categorical")
        self.assertEqual([(x[:10], y) for x, y in chart["elements"][0]["points"]], [("2024-01-01", "a"), ("2024-01-03", "b")])
        chart = self.chart("pandas.Series([1, 2, 3], pandas.date_range('2024-05-01', periods=3)).plot()", x_scale="datetime")
        self.assertEqual(chart["elements"][0]["points"][2], ["2024-05-03T00:00:00", 3])

    def test_scatter(self):
        self.chart("plt.scatter([1, 2], [3, 4])", type="scatter", elements=[{"label": "Series 0", "points": [[1, 3], [2, 4]]}])

    def test_bars(self):
        elements = [{"label": "a", "group": "g", "value": 3}, {"label": "b", "group": "g", "value": 4}]
        for draw in "plt.bar(['a', 'b'], [3, 4], label='g')", "pandas.DataFrame({'g': [3, 4]}, ['a', 'b']).plot.barh()":
            self.chart(draw, type="bar", elements=elements)

    def test_pie(self):
        self.chart("plt.pie([1, 3], labels=['a', 'b'])", type="pie", elements=[{"label": "a", "angle": 90, "radius": 1}, {"label": "b", "angle": 270, "radius": 1}])

    def test_box(self):
        box = {"label": "a", "min": 1, "first_quartile": 2, "median": 3, "third_quartile": 4, "max": 4, "outliers": [99]}
        self.chart("plt.boxplot([[1, 2, 3, 4, 99]], tick_labels=['a'])", type="box_and_whisker", elements=[box])

    def test_several_and_unknown(self):
        chart = self.chart("f, (a, b) = plt.subplots(2); f.suptitle('Both'); a.plot([1]); b.imshow([[1]])", type="superchart", title="Both")
        self.assertEqual([part["type"] for part in chart["elements"]], ["line", "unknown"])
