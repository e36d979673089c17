"""What a column's name suggests. A name only supports a rule about the values, where there is such a rule."""

import re

_ID = re.compile(
    r"id|mrn|nbr|uuid|ssn|identifier|(p|pat|patient|subj|subject|person|study|record|case)id(no|num)?|"
    r"phone|telephone|tel"
)
_PERSON = re.compile("patient|subject|participant|record|case")
_COUNTER = re.compile(f"no|nr|num|number|index|row|key|x|s|sl|serial|{_PERSON.pattern}")
_UNIT = (
    r"(time|day|week|month|year|yr|zeit|tage|monate|temps|jours|mois|tiempo|tempo|d[ií]as|meses|giorni|mesi"
    r"|tijd|dagen|tid|czas|dni|время)s?"
)
_AMOUNT = re.compile(
    r"\b(age|count|cost|charge|price|amount|billed|income|tariff|platelet|plt|[rw]bc|load|vol(ume)?"
    r"|weight|dose|score|usd|eur|gbp)s?\b|kosten\b|thrombo[cz]y|plaquet"
)

NUMBERED = re.compile(
    r"(?<!copy )\b(no|nr|num|number|n[°º]|n[uú]m[eé]ro)$|^(n[°º]|n[uú]m[eé]ro) |(nummer|#|号)$"
)
MAYBE_CODE = re.compile(
    r"^(dx|icd\w*|(?!age|y|time)\w*diag(no[sz](e[ns]?|is?|tico?|a))?|snomed|zip|plz)$"
    r"|(code|kod|c[oó]digo|codice)$|\b(icd|cpt|drg)$"
)
CODE = re.compile(r"\b(code|icd|cpt|drg)$")
DATE = re.compile(r"\b(date|dob|datum|timestamp|datetime|birthdate)\b")
EVENT = re.compile(r"\b(admitted|admission|discharged?|born|birth|visit|dt|at|on)$")
PERSONAL_NAME = re.compile(
    r"\b(last|first|family|given|middle|maiden|full|sur|fore|[lf]|patient|pt|nach|vor|familien) ?names?$"
    r"|^(name|nom|nombre|nome|naam)(( \w+)? pa[ctz]ient\w*)?$|nom de famille"
    r"|\b(pr[eé]nom|apellidos?|cognome|sobrenome|nazwisko|soyad[ıi]?)\b"
    r"|(achter|voor)naam|e[ft]+ernamn|e[ft]+ernavn|sukunimi|příjmení|фамилия|姓名|氏名"
)
RESULT = re.compile(r"\b(value(num)?|result(at|ado)?|(mess)?wert|ergebnis|valeur|valore?|waarde)\b")
FOLLOW_UP = re.compile(
    rf"\b(fu|f u|follow ?up|surv\w*|os|[pdre]fs|dss)( \w+)? ?{_UNIT}\b"
    rf"|\b{_UNIT} ((of|in) )?(fu|follow ?up|surv\w*|alive)\b"
    rf"|\b{_UNIT} (to|until) (death|event|last|censor\w*|relapse|recur\w*|progress\w*)\b"
    rf"|^(death|event|relapse|recurrence|progression)( free)? ?{_UNIT}$"
    r"|^((overall )?survival|follow ?up|tte)$|last contact"
    r"|beobachtungs|überlebens|suivi|seguim"
)
DURATION = re.compile(
    rf"\b{_UNIT}\b|dauer|\bdur(ation|ée|ación|ata)?\b|(time|zeit|tijd)\b|时间|期間"
)
TIME = re.compile(r"(?i)^(t|([a-z]{1,2}[ ._]?)?time\d?|lenfol)$")
"""For a name as written, since T4 is a hormone."""
ENTRY = re.compile(r"\bt?(start|entry|enter|begin)|^time$")
MAYBE_FOLLOW_UP = re.compile(rf"^(n )?{_UNIT}( {_UNIT})?$|^(duration|death|died|dead|deceased)$")
BAD_OUTCOME = re.compile(
    r"\b(dead|died|death|deceased|expired|fatal|event|relaps|recur|progress|fail|tot\b|verstorben"
    r"|d[ée]c[éèe]d?[ée]?s?\b|mort|muert|fallecid|overleden)"
)
SPARED = re.compile(r"\b(alive|living|surv|cens|cnsr|lebend|überlebt|vivant|viv[oa])(?!.*event$)")
NEGATED = re.compile(r"\b(no[tn]?|without|free)\b")
CUSTOMARY = re.compile(r"\b(cens(?!ored)|surv(ival)?\b|status)")
_ENDPOINT = (
    r"((\w*dea(d|th)|died|deceased|alive|vital|survival|mortality|cens(?!us)\w*|cnsr|event|relapsed?"
    r"|recur(red|rence)?|progress(ed|ion))( \w)?|os|[cd]ss|[pdre]f[si])"
)
OUTCOME = re.compile(
    rf"^(?=.*\b{_ENDPOINT}\b)(({_ENDPOINT}|stat(us)?|flag|ind(icator)?|overall|free|disease|specific|cancer"
    r"|patient( s)?|cause|all|any|of|from|in|is|hospital|local|distant|days?|years?)( |$))+$"
)
"""Only whole names: "deceased donor" and "prior relapse" are known at the start."""
INDICATOR = re.compile(rf"^(e|d|delta|fstat)$|status|{BAD_OUTCOME.pattern}|{SPARED.pattern}")


def words(name: str) -> str:
    """The words of a name in lower case, without digits: "icd code" for ICD9_Code."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return " ".join(re.findall(r"[^\W\d_]+°?|#", spaced))


def names_amount(name: str) -> bool:
    """Such as "total charges". Costs and counts of cells can have the same digits as record numbers."""
    own = words(name)
    return bool(_AMOUNT.search(own)) and not NUMBERED.search(own)


def names_time(name: str) -> bool:
    """Such as "T", "futime" or "OS_MONTHS"."""
    return bool(FOLLOW_UP.search(words(name)) or TIME.search(name))


def names_counter(name: str) -> bool:
    """Such as "Row" or "Sl. No."."""
    own = words(name).replace("#", "").split()
    return bool(own) and all(map(_COUNTER.fullmatch, own))


def names_id(name: str) -> bool:
    """Such as "MRN", "encounter_id" or "Patient No."."""
    own = words(name).split()
    counts_people = names_counter(name) and any(map(_PERSON.fullmatch, own))
    return counts_people or any(map(_ID.fullmatch, own))


def names_patients(name: str) -> bool:
    """Such as "id", "MRN" or "subject_id", but not "ward_id"."""
    own = words(name).split()
    return names_id(name) and all(_ID.fullmatch(word) or _COUNTER.fullmatch(word) for word in own)
