"""Default word lists for the edits. They are short and model-written, and a user's files replace them."""

from typing import NamedTuple


class WordsByLanguage(NamedTuple):
    """Can be indexed by ``SegmentedText.is_chinese``."""

    english: list[str]
    chinese: list[str]


def _parse_groups(text: str) -> list[list[str]]:
    return [group.split("/") for group in text.split()]


PUNCTUATION_MARKS = WordsByLanguage(list(".,!?;:"), list("。，！？；："))
EMOJI = list("🙂😶👀📌📝💬🔹🌿☕📎")
FILLERS = WordsByLanguage(
    "um,uh,oh,hmm,so,just,actually,basically,anyway,you know,I mean,by the way".split(","),  # noqa: SIM905
    "嗯 啊 呢 吧 呀 哦 呃 嘛 那个 这个 就是 其实 然后 的话 那么".split(),  # noqa: SIM905
)

SYNONYMS = _parse_groups("""
    酒店/宾馆/旅馆 房间/客房 卫生间/洗手间 早餐/早饭 晚餐/晚饭 午餐/午饭 服务员/服务生 顾客/客人/客户 餐厅/餐馆/饭馆
    价格/价钱 便宜/实惠 昂贵/高价 干净/整洁 安静/清静 舒服/舒适 方便/便利 漂亮/美丽 陈旧/老旧 宽敞/开阔 糟糕/差劲
    喜欢/喜爱 高兴/开心 生气/恼火 担心/担忧 感觉/觉得 希望/期望 建议/提议 认为/以为 知道/晓得 感谢/谢谢
    购买/选购 出售/销售 使用/运用 帮助/协助 提供/供应 获得/取得/得到 选择/挑选 修改/更改 取消/撤销 查询/查找 支付/付款
    开始/起始 结束/终止 增加/增添 减少/削减 提高/提升 下降/降低 上涨/上升 下跌/下滑 改变/转变 继续/持续 解决/处理
    宣布/宣告 发布/公布 推出/发行 表示/表明 报道/报导 举行/举办 参加/参与 计划/打算 调查/调研 回应/答复 曝光/披露
    击败/战胜 比赛/赛事 冠军/桂冠 公司/企业 银行卡/储蓄卡 手机/移动电话 电脑/计算机 网络/互联网 软件/程序 电影/影片
    老师/教师 孩子/小孩 父母/爸妈 妻子/老婆 丈夫/老公 医生/大夫 警方/警察 男子/男人 女子/女人 专家/行家 员工/职员
    问题/毛病 原因/缘故 方法/办法 质量/品质 位置/地点 附近/周边 设施/设备 情况/状况 消息/讯息 机会/时机 效果/成效
    立即/马上/立刻 经常/常常 已经/业已 可能/或许/也许 应该/应当 因为/由于 如果/假如 但是/可是 虽然/尽管 目前/当前/现在
    今天/今日 明天/明日 昨天/昨日 最近/近期/近来 全部/所有 大约/大概 重要/要紧 容易/轻易 迅速/快速 著名/知名 普通/平常
    big/large small/little quick/fast quickly/rapidly begin/start began/started finish/complete buy/purchase
    bought/purchased help/assist need/require get/obtain got/obtained show/display shows/displays choose/select
    change/alter fix/repair try/attempt use/employ said/stated says/states tell/inform reply/respond answer/response
    movie/film movies/films story/tale car/automobile shop/store company/firm companies/firms price/cost money/cash
    problem/issue problems/issues mistake/error customer/client child/kid children/kids doctor/physician job/occupation
    good/fine great/excellent bad/poor awful/terrible happy/glad angry/mad funny/amusing boring/dull
    easy/simple hard/difficult clean/tidy beautiful/lovely smart/clever strange/odd whole/entire
    maybe/perhaps often/frequently usually/normally almost/nearly also/additionally soon/shortly entirely/completely
    rise/increase fall/decline win/victory game/match plan/scheme idea/notion place/location trip/journey
""")

HOMOPHONES = _parse_groups("""
    的/得/地 在/再 是/事/市 做/作/坐 他/她/它 那/哪 以/已 有/友 又/右 到/道 像/象/向 带/代/戴 近/进 因/音 应/英 用/佣
    要/药 会/汇 和/河/合 为/围 位/味 时/实/食 式/试/室 就/旧 都/兜 还/孩 很/狠 好/郝 想/响 心/新/辛 行/形/型 性/姓
    店/电 房/防 间/坚 服/福 务/物 价/架 格/隔 环/还 境/静/净 意/义/议 建/见/件 设/社 施/师 早/枣 餐/参 台/抬
    公/工/功 司/私 股/古 票/漂 金/今 基/机/鸡 级/极/集 经/京/精 济/记/计 场/厂 长/常 成/城/程 名/明 人/仁 生/声/升
    校/笑/效 教/叫 考/烤 题/提 高/糕 中/终/钟 家/加/佳 月/越 天/添 元/原/园 员/圆 报/抱
    球/求 队/对 战/站/占 胜/盛 手/首/守 游/由/油 戏/细/系 网/往 图/途 影/颖 视/势 星/兴 男/南/难 子/紫
    布/步 出/初 关/官/观 上/尚 下/夏 小/晓 美/每 利/力/立 理/里/李 其/奇/齐 期/欺 气/器/汽 情/晴
    账/帐 号/耗 密/蜜 码/马 单/丹 订/定 退/褪 付/负/副 费/废 货/或/获 登/灯 录/路/陆 须/需
    there/their to/too your/you're its/it's then/than hear/here write/right by/buy where/wear week/weak
    weather/whether piece/peace break/brake sale/sail mail/male would/wood new/knew see/sea meet/meat whole/hole
    made/maid wait/weight way/weigh been/bean some/sum which/witch our/hour seen/scene great/grate through/threw
    plain/plane role/roll site/sight check/cheque accept/except affect/effect lose/loose
""")
