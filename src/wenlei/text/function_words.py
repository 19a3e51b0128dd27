"""Function words that occur in filler phrases. Negations, numerals, degree and contrast words are excluded.

The list is a prior. Many entries also carry content (基 in 基本 and 基金), so a model that downweights or skips them
first measures how informative each one is in its training data.
"""

_CHINESE = (
    "啊呀呢吧嘛哦嗯呃哈哎唉喔噢哟啦哇呵嘿咦呐嘞咯呗喽哼呦哩哪嘻嗨诶额噻哒嘢嗷啰咧咳喂喏嗬"  # interjections
    "的地得了着过之么者所罢已般似"  # particles
    "这那此其该某些个样种儿里边怎"  # demonstratives and their suffixes
    "我你您咱他她它们俺"  # pronouns
    "是就也还都又才便即则乃倒竟然而且并及与和或以于为因由从对把被给在如若"  # conjunctions and prepositions
    "说话讲言看想觉知道问提句来去起到有要可"  # light verbs and reporting verbs
    "总反正真实确当际简直毕究底顺另再本原基概大致体上下前后"  # characters of sentence adverbs
)
_ENGLISH = """
    a an the this that it i you we is of and so then
    um umm uh uhh er erm ah oh hm hmm huh eh hey yeah ok okay lol btw tbh imo fyi hi hello
    actually basically literally honestly frankly seriously anyway anyways anyhow indeed obviously apparently
    essentially personally incidentally besides also just
    mean know see say guess suppose speaking way fact course kind sort kinda sorta
"""

#: Space-separated. Each entry is one token: a Chinese character or an English word.
FUNCTION_WORDS = " ".join([*_CHINESE, *_ENGLISH.split()])
