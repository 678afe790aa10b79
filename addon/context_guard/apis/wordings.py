"""The words in which backends turn a request down.

Providers reword these often, so each kind is known by what it speaks of and what it says of that.
In a pattern, # stands for a number.
"""

import re

from context_guard.apis.base import OWN_MARK
from context_guard.core.mends import Defect
from context_guard.core.model import Unit

_NUMBER = r"(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?!\d)"
_OVER = r"(?:too.(?:long|large|big)|exceed|(?:longer|larger|greater|more) than|overflow|over the)"


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns).replace("#", _NUMBER), re.IGNORECASE | re.DOTALL)


# What no change to a history may be tried on.

POLICY = any_of(
    r"content.?(?:filter|manag)|polic(?:y|ies)|moderation|safety|guardrail|flagged|invalid_prompt",
    r"sensitive|inappropriate|\bblocked|\brisk|violat|prohibit|harmful|unsafe|abus|inspection",
    r"terms of (?:use|service)|nsfw|censor|complian|offensive|illegal content|not permitted to",
    r"敏感|安全|违规|違規|违禁|违法|审核|審核|风险|合规|不適切|ポリシー|違反|정책|부적절|위반",
    r"politique|pol[ií]tica|richtlinie|политик|наруш",
)
SOMETHING_ELSE = any_of(
    r"rate.?limit|per (?:min|hour|day)|\b[TR]P[MD]\b|quota|throttl|credit|billing|please wait",
    r"context size has been exceeded",  # llama.cpp: the cache that its slots share is full.
    r"\bqueue|(?:response|reply)(?: \w+){0,2} (?:is |was )?(?:too (?:large|big|long)|exceed)",
    r"(?:output|completion) token limit|failed.generation",
    r"pars\w+ (?:the )?tool.?call(?! arguments)",
    OWN_MARK,
)
ANOTHER_CAUSE = any_of(
    r"not allowed|forbidden|denied|declin|guideline|explicit|adult|copyright|restricted|\bfaces?\b",
    r"api.?key|expired|unauthori[sz]ed|credential|balance|payment|insufficient|too many requests",
    r"minut|hourly|daily|today|weekly|monthly|usage limit|top.?up|concurren|cuota|kontingent|квот",
    r"deadline|timed? ?out|took too|cancel|overload|unavailable|capacity|connection",
    r"频率|限流|速率|每分|并发|配额|额度|余额|密钥|超时|レート|クォータ|残高|할당량|분당",
)
A_PARAMETER = any_of(
    r"(?:unsupported|unknown|unrecognized)[ _](?:parameter|request arg)|temperature|tool_choice",
    r"(?:reasoning|thinking)[._ ]?(?:effort|summary|type|budget|level|config|enabled|adaptive)",
    r"does not support (?:thinking|reasoning)|budget_tokens|\btools[.\[]|image.generation",
    r"\A(?!.*(?:context|input|prompt)).*(?:max_?(?:[a-z]+_?)?tokens\b|output tokens)",
)
HISTORY = any_of(r"\A(?:input|messages|contents|prompt|request)")
"""For the field that an error names as its `param`."""

# Too much input.

# A sentence counts where a message begins, and not where one quotes it.
CERTAIN = any_of(
    r"context_length_exceeded|exceed_context_size|prompt_tokens_exceeded|ContextWindowExceeded",
    r"request_too_large|array_above_max_length|\bn_ctx \d",
    r"""(?:^|\n|: |- |"(?:message|msg|error)": ?")(?:the |your |this )?"""
    r"(?:(?:prompt|input) (?:is )?too (?:long|large)|request (?:payload|entity|body) (?:is )?too"
    r"|(?:input|request(?: size)?) exceeds (?:the |model )+context)",
    r"max(?:imum)? (?:context|prompt) length is|exceeds? the available context size",
    r"input token count|array too long\. Expected an array",
    r"exceeded model token limit|range of input length|`max_tokens` exceed context limit",
)
KINDS = {
    Unit.STALE_REASONING: any_of(r"bound to a different conversation"),
    Unit.TOOLS: any_of(
        r"\b(?:tools|functions|function_?declarations)\W{0,4}(?:array |list )?(?:too long|exceed)",
        r"too many (?:tools|functions)|max\w* (?:number of |of )?(?:\d+ )?(?:tools|functions)\b",
        r"(?:at most|more than|up to) \d+ (?:tools|function)",
        r"'tools'.{0,10}maximum number of items",
    ),
    Unit.ELEMENTS: any_of(
        r"\b(?:input|messages|contents)\W{1,4}(?:array|list) (?:is )?(?:too long|exceed)",
        r"too many (?:input )?(?:messages|items)\b",
        r"(?:at most|more than|up to|maximum(?: of)?) \d+ (?:messages|input items)",
        rf"number of (?:messages|input items).{{0,40}}{_OVER}",
    ),
    Unit.STRING: any_of(
        r"\b(?:input|messages)\b[\w.\[\]]{0,80}'?: string too long.{0,60}maximum length \d{4}",
        r"(?:content|text|arguments|output)\W{1,3}string should have at most \d{4,} characters",
    ),
    Unit.PAGES: any_of(
        r"(?:maximum(?: of)?|at most|more than|up to) \d+ (?:PDF )?pages",
        rf"(?:PDF|document).{{0,60}}(?:too many pages|pages.{{0,30}}{_OVER}|page limit)",
    ),
    Unit.IMAGE_PIXELS: any_of(
        rf"(?:image|dimension).{{0,80}}(?:{_OVER}|max)(?:(?!many-image).){{0,60}}\d ?p(?:ixels|x)"
    ),
    Unit.IMAGE_BYTES: any_of(
        rf"\bimage(?: size| file)?(?: is)? {_OVER}.{{0,60}}\d ?(?:[KM]i?B|bytes)",
        r"image (?:is )?(?:below|under|smaller than) \d+ ?MB|image_too_large",
    ),
    Unit.FILES: any_of(
        r"too many (?:images and documents|documents|files)|referenced files",
        r"(?:at most|more than|up to|maximum of) \d+ (?:documents|files)",
    ),
    Unit.IMAGES: any_of(
        r"too (?:many (?:input )?images|much media)|many-image",
        rf"(?:number of images|image count|images per).{{0,60}}(?:{_OVER}|max|limit)",
        r"(?:max\w*|limit)[a-z ]{0,20} (?:number of )?images",
        r"(?:at most|up to|more than|maximum(?: of)?|limit of) \d+ (?:input )?image",
    ),
    Unit.BYTES: any_of(
        r"request_too_large|(?:payload|entity|body)(?: size)?(?: is)? (?:too (?:large|big)|exceed)",
        r"request (?:size )?exceed\w* the max\w* (?:allowed )?(?:size|number of bytes)",
        r"max\w* bytes (?:to|of|for|in) (?:the )?request|too many (?:\w+ ){0,2}bytes",
        rf"request(?: body)?(?: size)?(?: is)? {_OVER}.{{0,60}}\d ?(?:[KM]i?B|bytes)",
    ),
    Unit.TOKENS: any_of(
        rf"context.?(?:length|window|size|limit).{{0,60}}{_OVER}",
        rf"(?:{_OVER}|not fit).{{0,80}}context.?(?:length|window|size|limit)",
        r"\b(?:prompt|input|conversation|messages|history)(?:[ _](?:tokens?|length|count|size))*"
        rf"(?: \(?(?:of )?[\d,]+(?: tokens)?\)?)?[ _](?:is |are |was )?{_OVER}",
        r"max(?:imum)? (?:context|prompt|input) (?:length|window|size) (?:is|of)",
        r"token limit (?:was )?exceeded|too many (?:input|prompt) tokens",
        r"exceed\w* (?:the )?(?:model(?:'s)? )?(?:input )?token limit",
        r"reduce the length of (?:the|your) (?:messages|prompt|input)",
        r"range of input length|prompt_tokens_exceeded|content_length_exceed",
    ),
}
# Looser signs of the same, in the languages that providers use. It takes one from each of a pair.
_CONTEXT = r"conte[xs]t|kontext|контекст|上下文|コンテキスト|컨텍스트|n_ctx|\bctx"
_MEASURE = (
    rf"{_CONTEXT}|tokens|token (?:count|limit|len)|(?:input|prompt|sequence|model).?(?:len|size)"
    r"|jetons|токен|token ?[数數]|长度|長度|トークン|토큰|길이|longueur|longitud|länge|длин"
)
_SUBJECT = (
    rf"{_MEASURE}|prompt|input|conversa|histor|message|request|text|content|entr[ée]e|entrada|requ"
    r"|solicit|mensa[gj]e|richiesta|eingabe|anfrage|nachricht|запрос|сообщени|ввод|промпт"
    r"|输入|輸入|提示|请求|請求|对话|文本|内容|消息|入力|会話|プロンプト|リクエスト|입력|프롬프트|요청"
)
_TOO_LONG = (
    r"too[ _](?:long|large|big)|oversize|trop (?:long|grand|volum)|zu (?:lang|groß)|troppo lung"
    r"|demasiado (?:larg|grand)|muito (?:long|grand)|слишком (?:длин|больш|велик)"
    r"|超长|超長|过长|過長|太长|太長|过大|太大|(?:長|大き)(?:くなり)?すぎ|너무 (?:깁|길|큽|커)"
)
_EXCEEDS = (
    rf"{_OVER}|too many|above|beyond|out of|not fit|\bfull\b|only|at most|truncat|long.context"
    r"|\breached|\broom\b|fewer|d[ée]pass|überschr|exced|super[ao]|ultrapass|превыш"
    r"|超过|超過|超出|超限|已满|已滿|超え|上限|초과"
)
SIZE_UNDER_ANY_STATUS = any_of(
    rf"\A(?=.*(?:{_TOO_LONG}))(?=.*(?:{_SUBJECT}))",
    rf"\A(?=.*(?:{_EXCEEDS}))(?=.*(?:{_CONTEXT}))",
    r"no user query found",  # Ollama has dropped the only user message to make room.
)
SIZE_IF_INVALID = any_of(
    rf"\A(?=.*(?:{_EXCEEDS}))(?=.*(?:{_MEASURE}))",
    r"\A(?=.*(?:shorte[nr]|too much|not fit|grown))(?=.*(?:prompt|conversa|histor))",
    r"(?:request|input|prompt)s? of (?:this|that) (?:size|length)",
)
ONE_FIELD = any_of(
    r"(?:string|array) too long|string should|[._](?:id|name|url)\b|schema",
    r"(?:header|ur[il]|cookie)s?(?: fields)?(?: is| are)? too l",
)
IN_THOUSANDS = any_of(
    r"(?<![\w-])(\d{1,4})k(?: tokens?(?: of)?)? context", r"context\D{1,30}(\d{1,4})k\b"
)
FIGURE = any_of(r"(?<![\w.:/-])(?!\d{1,3}\b(?!,))#(?![\w.:/-]\w| ?m?s\b)")

_IN_BYTES = any_of(r"(?:limit|maximum)[a-z ]{0,20}:? \(?# bytes")
# The first of each list that is found.
LIMITS = {
    Unit.TOKENS: [
        any_of(r"n_ctx\W{1,3}#"),
        any_of(r"> #"),
        any_of(r"# (?:tokens? )?maximum"),
        any_of(r"max(?:imum)? [a-z ]{0,30}?(?:is|of|allowed):? \(?#", r"\[1, #\]"),
        any_of(r"(?:context (?:size|length|window)|limit)(?: is| of|:)? \(?#"),
    ],
    Unit.BYTES: [_IN_BYTES, any_of(r"request body ?: ?#", r"bytes: \d+ > #")],
    Unit.IMAGE_BYTES: [any_of(r"> #"), _IN_BYTES],
    Unit.IMAGE_PIXELS: [any_of(r"# ?(?:pixels|px)\b(?!.*\d ?(?:pixels|px))")],
}
COUNTS = [
    any_of(r"> #", r"(?:at most|up to|more than|maximum(?: of)?|limit of) #"),
    any_of(r"(?:max\w*|limit)(?: allowed| length| number of \w+)?(?: is| of|:)? \(?#(?! pixels)"),
]
"""How a limit on any other unit is stated."""
SIZE = any_of(r"# bytes >", r"(?:got an? \w+ with length|in request:) #", r": # \+ \d+ >")
PER_MINUTE = re.compile(
    rf"tokens per min.{{0,40}}?limit:? {_NUMBER}.{{0,40}}?requested:? ~?{_NUMBER}", re.IGNORECASE
)
OUTPUT = any_of(
    r"# (?:tokens )?(?:in|for) the (?:completion|output)",
    r"requested # output",
    r"\+ # >",
    r"tokens'? is too large: #",
)
REQUEST_TOKENS = any_of(
    r"# tokens >|# \+ \d+ >|\(# (?:in (?:the messages|your prompt)|of text input)",
    r"(?:resulted in|request has|prompt contains|request \() ?# (?:input )?tokens",
    r"token count (?:of |\()#",
)

# One bad item. Words alone lead to nothing: the request has to show the defect too.

_UNREADABLE = (
    r"invalid|\bvalid\b|unsupported|corrupt|decod|pars|process|read|load|identif|format|type"
    r"|base64|empty|bad|broken|too small|\bwidth|无法|无效|格式|解析|無効|처리"
)
_IMAGE = rf"(?m)^(?=[^\n]*(?:image|图片|图像|画像|이미지))(?=[^\n]*(?:{_UNREADABLE}))"
TAKES_NO_IMAGES = any_of(
    r"unknown variant .?\w*image|(?:not|n't) (?:support|accept)\w* (?:\w+ )?(?:image|vision|multi)",
    r"(?:image(?:s|_url| inputs?)|vision) (?:is |are )?(?:not|only) supported|not a multi.?modal",
    r"endpoints found that support image|text.only|不支持(?:图|多模态)",
)
_MISSING = r"(?:missing|must be passed|required)"
DEFECTS = {
    Defect.SUMMARY: any_of(r"\bcmp_|compaction"),
    Defect.NO_SIGNATURE: any_of(rf"{_MISSING}.{{0,20}}thought.?signature"),
    Defect.NO_REASONING: any_of(
        rf"(?:reasoning_(?:content|text)|\]\.thinking).{{0,40}}{_MISSING}",
        r"missing.{0,20}reasoning_content",
    ),
    Defect.REASONING: any_of(
        r"reasoning|thinking|thought|signature|encrypted|decrypt|\brs_|duplicate item",
        r"continuation identit|bound to a different conversation",
    ),
    Defect.BROKEN_IMAGE: any_of(_IMAGE),
    Defect.NEW_IMAGE: any_of(_IMAGE),
    Defect.ANY_IMAGE: any_of(_IMAGE),
    Defect.IDS: any_of(
        r"(?:\b|_|use)ids?\W{1,3}(?:\S+ )?(?:must be unique|string |expected an id|is duplic)",
        r"duplicate\w* .{0,30}ids?\b|invalid \S*id\b|toolUseId.{0,80}(?:pattern|length)",
        r"\bid\b.{0,40}(?:pattern|begins with)",
    ),
    Defect.ARGUMENTS: any_of(r"arguments|tool_?use\.input|call\.args|column \d+ \(char \d"),
    Defect.BLANK: any_of(r"empty|blank|whitespace|content or tool_calls|at least one part"),
    Defect.PAIRING: any_of(
        r"(?:tool|function)[ _]?(?:use|call|invocation|result|output|response|message)",
        r"role .tool|工具调用",
    ),
    Defect.SURROGATE: any_of(r"surrogate|utf-?8|unicode|escape|(?:valid|parse the) json"),
}
FILLER = any_of(
    r"<[^>]*>|\S*\d\S*|[\W_]",
    r"(?<![a-z])(?:errors?|bad|invalid|request|arguments?|parameters?|params|internal|server|an?|the"
    r"|contains|occurred|unknown|unexpected|provider|returned|upstream|failed|status|code|no|body"
    r"|api|validation|exception|please|try|again|id|type|message|something|went|wrong|was|is|from"
    r"|unprocessable|entity|nginx)(?![a-z])",
)
"""An error that holds no more than this says nothing."""
