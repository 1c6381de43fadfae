"""Profanity and slurs by severity, as matched by `find_profanity`.

One strong word sets a floor under a film's language level, so a word is strong only if it has no innocent
sense. Words that are mostly innocent (balls, screw, cracker, spook) are left to the GRU.
"""

import re
from typing import Literal

Severity = Literal["mild", "moderate", "strong"]
SEVERITIES: tuple[Severity, ...] = ("mild", "moderate", "strong")

# Each root with its other forms. Plurals in -s, and -in for -ing, are implied.
LEXICON: dict[Severity, dict[str, str]] = {
    "strong": {
        "fuck": "fucking fucked fucker motherfucker motherfucking fck fcking fcked fcker fuking fuked fuker "
        "fukking fukked fukker fcuk fcuking fuq fucken fking fkn fuc fucc fucing fookin fook facking "
        "mothafucka muthafucka mothafuka muthafuka motherfuker motherfcker fuk fukk fukka fked fker "
        "fxck fxcking fxcked fcuked phuk phuking dafuq phuked phuker phukking phuq fuccing fuccer "
        "fooker fooked "
        "fukwit mofucka muddafucka mothafucker mutherfucker",
        "cunt": "cunty cunting",
        "nigger": "nigga niggah niggaz niggar nigguh niggur nigra niglet nignog niggress niggahz nigguhz",
        "faggot": "faggoty faggotry faggit fagget faget phaggot",
        "kike": "kyke",
        "spic": "spick",
        "wetback": "",
        "raghead": "",
        "towelhead": "",
        "jigaboo": "jiggaboo",
        "zipperhead": "",
        "pickaninny": "pickaninnies",
    },
    "moderate": {
        "shit": "shitty shitting shitted shite shat shithead shithole bullshit horseshit shyt dipshat",
        "bitch": "bitches bitching bitchy bitched biatch biotch beyotch beeotch beeyotch btch "
        "sonofabitch sumbitch",
        "asshole": "arsehole ahole asshat asswipe assmunch assclown assface arsewipe arseface arselicker "
        "asslicker asskisser assholish azzhole butthole bumhole",
        "cocksucker": "cocksucking",
        "cock": "cockhead cockface cocksmoker cockmuncher cockblock cockblocker cockblocking "
        "cocktease cockteaser cockmeat cockwomble cockless cockmaster",
        "dick": "dickhead dickwad dickface dickless dickweed dickhole dicksucker dicking dicked "
        "dickish dickbag dicklicker dickbrain",
        "pussy": "pussies pussied pussified pussywhipped pussay",
        "prick": "",
        "twat": "twatted twatting twattish twatface",
        "wank": "wanker wanking wanked wanky wankered wankstain",
        "whore": "whoring whored whorish whorehouse whoremonger manwhore",
        "slut": "slutty sluttier sluttiest sluttish slutting",
        "skank": "skanky",
        "tits": "tit titty tittie titties titted tittied",
        "bastard": "basterd bastid",
        "bollocks": "bollock bollocking bollocked bollox bolloxed ballbag nutsack ballsack",
        "tosser": "tosspot",
        "knobhead": "knobend knobber knobjockey nobhead nobend bellend",
        "shag": "shagged shagging shagger shaggable",
        "minge": "clunge quim vajayjay cameltoe",
        "slagbag": "",
        "gangbang": "gangbanged gangbanging bukkake fisting fingerbang fingerbanged fingerbanging",
        "milf": "dilf jailbait nympho",
        "fellatio": "cunnilingus anilingus analingus muffdiver muffdiving",
        "douche": "douchebag douchey doucher douchebaggery",
        "blowjob": "handjob rimjob titjob footjob",
        "cum": "cumming cumshot jizz jizzed jizzing jizzy jism cumslut cumdumpster",
        "clit": "",
        "dildo": "dildoes buttplug",
        "poontang": "punani",
        "jerkoff": "jackoff jagoff",
        "fag": "faggy fagot gaytard",
        "dyke": "bulldyke",
        "homo": "",
        "lesbo": "lezzer lezza lezzo",
        "poofter": "poofta pooftah woofter battyboy shirtlifter",
        "tranny": "trannies shemale ladyboy",
        "retard": "retarded libtard retardo spacker mongoloid",
        "chink": "chinky chingchong",
        "gook": "",
        "coon": "",
        "darkie": "darky",
        "wop": "",
        "dago": "dagoes",
        "beaner": "",
        "paki": "",
        "jap": "",
        "yid": "heeb hebe",
        "honky": "honkey honkies",
        "wog": "golliwog",
        "boong": "",
        "pikey": "gyppo",
        "dothead": "",
        "wigger": "",
        "jewboy": "",
        "slanteye": "",
        "fudgepacker": "carpetmuncher",
    },
    "mild": {
        "damn": "damned dammit damnit damnedest damndest",
        "goddamn": "goddamned goddam goddammit goddamnit goddamit godamnit godamn goddamnedest",
        "hell": "",
        "ass": "asses arse dumbass jackass jackasses smartass badass fatass kickass lardass wiseass "
        "dumbasses badasses fatasses smartasses hardass punkass bigass assed arsed arsing smartarse",
        "crap": "crappy crapped crapping crapper bullcrap crappier crappiest craphole",
        "piss": "pissed pissing pisses pissy pisser pissant pisshead pisspot pisspoor",
        "bugger": "buggered buggering buggery",
        "sodding": "",
        "pillock": "plonker wazzock prat minger munter",
        "turd": "",
        "boobs": "boobies",
        "boner": "",
        "pecker": "schlong shlong peckerhead todger tadger tallywacker",
        "scumbag": "",
        "frigging": "fricking effing feck fecking fecker fecked",
        "wtf": "stfu gtfo mofo mfer",
    },
}

# Slurs that are not strong, because each has a rare innocent sense or is heard in older family films.
SLURS = frozenset(
    {"beaner", "chink", "dago", "darkie", "dyke", "fag", "fudgepacker", "gook", "jap", "jewboy"}
)
SLURS |= {"lesbo", "paki", "poofter", "slanteye", "tranny", "wigger", "wog", "wop", "yid"}
SLURS |= {"boong", "dothead", "pikey"}

# Moderate roots that are offensive in every sense that `EXEMPT_PHRASES` does not exempt.
VULGAR = frozenset({"blowjob", "bollocks", "clit", "cocksucker", "dildo", "fellatio", "gangbang", "jerkoff"})
VULGAR |= {"knobhead", "milf", "minge", "poontang", "shag", "slagbag", "tits", "tosser", "twat", "wank"}

# Spellings of a root in several words, and words that are offensive only in these phrases.
_INSULT = r"(?:you|ya|stupid|dirty|little|fat|old|bloody|fucking|such an?|what an?|you're an?|[sh]+e's an?) "
PHRASES = {
    "gangbang": r"gang[- ]bang(?:s|ed|ing)?|circle[- ]jerks?|doggy[- ]style|dogg?ie[- ]style",
    "blowjob": r"(?:blow|hand|rim)[- ]jobs?|(?:suck(?:s|ed|ing)?) (?:me|him|you) off"
    r"|g[ia]v(?:es?|ing) (?:me |him )?head(?![- ]\w)",
    "jerkoff": r"(?:jerk|jack|whack)(?:s|ed|ing|in'?)?(?: (?:me|him|you|himself|myself|yourself))?[- ]offs?",
    "knobhead": rf"k?nob[- ](?:head|end|jockey)s?|bell[- ]ends?(?! (?:the|of)\b)|{_INSULT}knob",
    "slagbag": rf"{_INSULT}(?:slag|slapper|scrubber|nonce)s?",
    "poofter": rf"{_INSULT}poof|batty[- ]boys?|shirt[- ]lifters?",
    "asshole": r"(?:butt|bum)[- ]holes?",
    "minge": r"camel[- ]toe|get rooted(?! (?:in|to|out)\b)|muff[- ]div(?:er|ers|ing)",
    "dildo": r"butt[- ]plugs?",
    "sodding": rf"sod (?:off|it|you|this|that|all)|{_INSULT}(?:sod|git)",
    "raghead": r"(?:rag|towel)-heads?|camel[- ]jockeys?",
    "jigaboo": r"porch[- ]monkeys?|jungle[- ]bunn(?:y|ies)",
}
# A fast prefilter: every match of `PHRASES` contains one of these in lower case.
PHRASE_KEYWORDS = (
    "bang|jerk|style|job|off|head|nob|bell|slag|slapper|scrubber|nonce|poof|batty|lifter|hole|camel|rooted"
    "|muff|plug|sod|git|porch|jungle"
)

# Roots that count inside longer words, such as clusterfuck and dipshit.
COMPOUNDS = {
    "fuck": re.compile(r"(?:f|ph)[uv]+c+k|^m[ou]th(?:er|a)f[aeu]?[ck]{2}"),
    "cunt": re.compile(r"^cu+nt|cunts?$"),
    "shit": re.compile(r"^shi+t(?!a[kmr]|i?e|t?ah|tim|su|zu|o$)|shit+(?:s|y|e|ers?|ing?|ed|less)?$"),
    "bitch": re.compile(r"bi+tch"),
    "asshole": re.compile(r"a(?:ss|rse)hole"),
    "cocksucker": re.compile(r"cocksuck"),
    "nigger": re.compile(r"(?<!s)nigger"),
}

# The words that a masked spelling such as f*** may represent, most likely first.
MASKABLE = (
    "fuck fucking fuckin fucked fucker fuckers fucks motherfucker motherfuckers motherfucking motherfuckin "
    "shit shits shitty shitting shithead shithole bullshit horseshit ass asses asshole assholes arse "
    "arsehole bitch bitches nigger niggers nigga niggas damn dammit damned goddamn dick dicks dickhead crap "
    "cunt cunts cock cocks cocksucker piss pissed pussy bastard bastards whore slut tits twat wanker prick "
    "faggot fag hell jackass dumbass"
)

# Phrases in which a listed word is innocent.
EXEMPT_PHRASES = re.compile(
    r"moby[- ]dick|spotted dick|private dick|dick (?:tracy|van dyke|whittington|grayson)|tom, dick"
    r"|van dykes?|dykes? (?:broke|burst)|finger in the dyke"
    r"|cock[- ](?:a[- ]doodle|and[- ]bull|robin|crow|fight|eyed|of the walk|sure|pit)"
    r"|cocks? (?:the|your|his|her|my|their|a) (?:gun|pistol|rifle|hammer|weapon|head|ear|eyebrow)"
    r"|(?:gun|pistol|rifle|hammer|weapon|weather|revolver)s?[- ]cocks?|cocks? (?:shot)?(?:gun|pistol|rifle)"
    r"|pussy[- ]?(?:cat|willow|foot|galore)|(?:pin|finger|needle)[- ]pricks?"
    r"|pricks? (?:of (?:a|the|conscience)|up (?:\w+ )?ears|(?:\w+ )?(?:finger|thumb)|(?:her|him|your|my)self)"
    r"|(?:shall|will|to|you) prick\b|chinks? (?:in|of)\b"
    r"|spick?[- ](?:and|n|'n'|&)[- ]span|maine coon|coon[- ]?(?:hound|dog|skin|hunt|'s age)|'coon"
    r"|homo[- ](?:sapien|erectus|habilis|superior)|ecce homo|cum laude|\w-cum-\w|honky[- ]tonk"
    r"|doo[- ]wop|wop[- ](?:bop|bam|wop|ba)|gobbledy[- ]gook|shag (?:carpet|rug|pile)|(?:alan|mr\.?) cumming"
    r"|(?:pack|packet) of fags|fag (?:end|break)|hell's kitchen|(?:heaven (?:and|or)) hell|wood[- ]pecker"
    r"|(?:blue|great|coal|marsh|willow|crested|bearded|tailed|penduline|tom)[- ]tits?|tits?[- ]for[- ]tat"
    r"|tits?[- ](?:willow|bits?|mouse)|willow, tit|n['’]tit|tits,? (?:and )?(?:finches|sparrows|robins|wrens)"
    r"|(?:finches|sparrows|robins|wrens),? (?:and )?tits|shag (?:haircut|tobacco|dance|cut)"
    r"|(?:salad|coin|caber|pancake|pizza|dwarf)[- ]tossers?|second[- ]hand jobs?|\btittles?|\bblotch\w*"
    r"|(?-i:Jack) (?:\w+ )?off|(?:drop|dropped|dropping|see|let|take|get) jack off"
    r"|(?:little|old) knob|the old sod"
    r"|(?:jerk|jack|whack)\w* (?:\w+ )?off (?:the|a|an|of|his|her|my|your|their|that|this)\b",
    re.I,
)
# Lexicon words that are proper names when they are capitalised.
PROPER_NAMES = frozenset({"dick", "dicks", "dyke", "dykes", "coon", "coons", "cumming", "cummings", "cummin"})
PROPER_NAMES |= {
    "cummins",
    "hebe",
    "fook",
    "fuc",
    "fuk",
    "pecker",
    "boner",
    "shag",
    "dago",
    "spick",
    "quim",
    "prat",
    "munter",
}
PROPER_NAMES |= {"boong", "minger"}
# After these words, one of `PROPER_NAMES` counts as profanity if it ends its phrase or is in capitals.
INSULT_PREFIX = re.compile(r"\b(?:a|you|my|your|his|such|little|big|suck|sucks|sucking|fucking)\s+$", re.I)
