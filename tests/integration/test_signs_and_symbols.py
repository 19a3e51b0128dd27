"""Texts that differ only in a sign or an operator are different texts."""

import pytest
import samples

import wenlei

SECTORS = "钢铁 煤炭 白酒 银行 保险 医药 汽车 地产 军工 光伏 芯片 航运".split()  # noqa: SIM905


def build_rows(template, symbols):
    return [
        {"text": template.format(sector=sector, symbol=symbol), "label": label}
        for sector in SECTORS
        for label, symbol in zip(["up", "down"], symbols, strict=True)
    ]


@pytest.mark.parametrize("prefix", ["", "据交易所收盘以后公布的最新统计数据以及多家券商研究机构随后发表的点评，"])
def test_audit_reports_no_conflict_between_signs(prefix):
    audit = wenlei.audit(build_rows(prefix + "{sector}板块今日 {symbol}1%", "+-"))
    assert [entry for entry in audit.entries if entry.finding == "conflict"] == []


def test_train_keeps_validation_rows_with_opposite_sign():
    rows = build_rows("{sector}板块今日 {symbol}1%", "+-")
    model = wenlei.train(rows[0::4] + rows[3::4], model="ngram", dev=rows[1::4] + rows[2::4])
    assert (model.manifest.held_out_rows, model.manifest.scores["accuracy"]) == (12, 1.0)
    assert model.has_seen([rows[0]["text"] + "。", rows[1]["text"]]).tolist() == [True, False]


@pytest.mark.parametrize("symbols", ["><", "+-", ")("])
def test_textcnn_reads_rare_symbols(symbols):
    rows = build_rows("{sector}收入{symbol}支出", symbols) + build_rows("{sector}成本{symbol}售价", symbols[::-1])
    background = [row | {"text": row["text"] * 12} for row in samples.generate_single_label_rows(150)]
    model = wenlei.train(rows + background, model="textcnn", epochs=1)
    first, second = model.predict_proba([rows[0]["text"], rows[1]["text"]])
    assert abs(first - second).max() > 1e-5
