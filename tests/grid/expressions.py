"""Seeded random expressions. Most are well typed, so that they get past the first operator."""

from gridmill.grid.classad.values import ERROR, UNDEFINED

INTEGERS = [0, 1, 2, 3, 7, 63, 500, 2**31, 2**53 + 1, 2**63 - 1]
REALS = [0.0, 0.5, 1.0, 2.5, 1e10, 1e308]
STRINGS = ["", "a", "A", "ab", "aB.c", "b_", "12", "1.5", "a, b", "Éa"]
PATTERNS = [
    *("a", "^a", "b$", "^$", "a.", "[[:digit:]]+", "(a)|(b)", "[^a]", "a*", "*a", "(?i)AB"),
    *(r"\\.", r"\\s", r"\\Aa", r"\\bb", "a b"),
]
JOB = 'Need = 500; Name = "ab"; Tags = {"a", Name}; Twice = 2 * other.int; Site = [want = Need]'

# In a form, each letter after a $ stands for an expression of that sort.
_FORMS = {
    "i": "other.int;Need;Twice;Site.want;-$i;+$i;~$i;$i + $i;$i - $i;$i * $i;$i / $i;$i % $i;"
    "$i & $i;$i | $i;$i ^ $i;$i << 3;$i >> 2;$i >>> 1;$b * $i;size($s);size($l);int($n);floor($n);"
    "ceiling($n);round($n);strcmp($s, $s);stricmp($s, $s);$b ? $i : $i;$i ?: ($i);pow($i, 2)",
    "n": "other.real;other.int;$i;-$n;$n + $n;$n - $n;$n * $n;$n / $n;$n % $n;real($n);"
    "$b ? $n : $n;sum({$n, $n});avg({$n, $n, $n});min({$n, $n});max({$n, $n});max($l);sum($l)",
    "s": "other.text;other.name;Name;strcat($s, $s);strcat($s, $i, $b);string($i);string($n);"
    "toUpper($s);toLower($s);substr($s, 2);substr($s, 0, -1);substr($s, -3, 2);$l[$i];$l[0];"
    r'ifThenElse($b, $s, $s);regexps($p, $s, "<\\0>")',
    "l": "other.tags;Tags;{};{$s, $s};{$n, $s, $b};{$i};$b ? $l : $l",
    "b": "other.flag;!$b;$b && $b;$b || $b;$b && $b || $b;$n $c $n;$n + $n $c $n * $n;$s $c $s;"
    "$a $c $a;$s =?= $s;$i isnt $i;$a is $a;Member($s, $l);Member($a, $l);RegExp($p, $s);bool($n);"
    'RegExp($p, $s, "i");RegExp($p, $s, "xs");regexpMember($p, $l);identicalMember($s, $l);'
    'anyCompare("$c", $l, $s);allCompare("$c", $l, $s);stringListMember($s, "a, ab,12");'
    "isUndefined($a);isError($a);isString($a);isInteger($a);isReal($a);isBoolean($a);isList($a)",
}
_BEYOND_THE_LIBRARY = {
    "b": "anyMatch(other.ses, target.size > $i);allMatch(other.ses, target.size $c $n || $b);"
    "anyMatch($l, target == $s);anyMatch({[x = $i], [x = $i]}, target.x > 1);isClassAd(other);"
    'fqanMember("VOMS:/a", $l)',
    "i": 'size(whichMatch(other.ses, target.size > 1));other.ses[0].size;other["int"];[x = $i].x;'
    '($b ? Site : [want = $i]).want;eval("other.int + 1");eval($s);$i << $i;$i >> $i;pow($i, $i)',
    "s": "substr($s, $i, $i);other[$s];other.ses.size[1]",
}


class Generator:
    def __init__(self, random, *, beyond_the_library=False):
        self._random = random
        tables = [_FORMS, _BEYOND_THE_LIBRARY] if beyond_the_library else [_FORMS]
        self._forms = {
            sort: [form for table in tables if sort in table for form in table[sort].split(";")]
            for sort in _FORMS
        }

    def expression(self, sort="a", depth=3):
        choose = self._random.choice
        if sort == "c":
            return choose(["==", "!=", "<", "<=", ">", ">="])
        if sort == "p":
            return f'"{choose(PATTERNS)}"'
        if sort == "a" or self._random.random() < 0.05:
            sort = choose("inslb")
        if depth == 0 or self._random.random() < 0.15:
            return self._leaf(sort)
        first, *rest = choose(self._forms[sort]).split("$")
        text = first + "".join(self.expression(each[0], depth - 1) + each[1:] for each in rest)
        # Without brackets the types go astray, but precedence is put to the test.
        return text if self._random.random() < 0.1 else f"({text})"

    def _leaf(self, sort):
        choose, chance = self._random.choice, self._random.random()
        if chance < 0.08:
            return choose(["undefined", "error", "other.missing", "other.mixed"])
        if chance < 0.6:
            return choose([form for form in self._forms[sort][:4] if "$" not in form])
        return {
            "i": str(choose(INTEGERS)),
            "n": repr(choose(REALS)),
            "s": f'"{choose(STRINGS)}"',
            "l": '{"A", "b_", 1}',
            "b": choose(["true", "false"]),
        }[sort]

    def ad(self):
        choose = self._random.choice
        ad = {
            "int": choose(INTEGERS) * choose([1, 1, -1]),
            "real": choose(REALS) * choose([1, -1]),
            "text": choose(STRINGS),
            "name": choose(STRINGS[:-1]),
            "flag": choose([True, False]),
            "tags": tuple(self._random.sample(STRINGS[:-1], choose([0, 1, 3]))),
            "mixed": choose([1, 1.0, True, "1", (1,), (True, UNDEFINED), ERROR]),
        }
        return {key: value for key, value in ad.items() if self._random.random() < 0.9}
