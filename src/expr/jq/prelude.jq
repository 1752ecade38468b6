# Definitions that jaq lacks or implements differently from jq. Names that start with `_` are internal.

def have_decnum: true;
def have_literal_numbers: true;
def debug: .;
def debug(message): .;
def stderr: .;

def in(container): . as $key | container | has($key);
def inside(whole): . as $part | whole | contains($part);
def IN(source; candidates): any(source == candidates; .);
def IN(candidates): IN(.; candidates);
def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);
def JOIN($index; rows; key; combine): rows | [., $index[key]] | combine;
def JOIN($index; rows; key): JOIN($index; rows; key; .);
def JOIN($index; key): [JOIN($index; .[]; key)];

def nth($index; f): if $index < 0 then _error_literal("`nth` takes no negative position") else first(skip($index; f)) end;
def index($part): indices($part) | first;
def rindex($part): indices($part) | last;
def trimstr($affix): ltrimstr($affix) | rtrimstr($affix);
def transpose: . as $rows | [range(map(length) | max // 0) as $column | $rows | map(.[$column])];
def combinations: if length == 0 then [] else .[0][] as $head | [$head] + (.[1:] | combinations) end;
def combinations($count): . as $choices | [range($count) | $choices] | combinations;

def del(f): delpaths([path(f)]);
def pick(f): reduce path_value(f) as [$path, $value] (null; setpath($path; $value));
def leaf_paths: paths(scalars);
def _resolve_paths(f): getpath(path(f));

def tostream:
  def events($path):
    if (isarray or isobject) and length > 0 then
      keys_unsorted as $keys | ($keys[] as $key | .[$key] | events($path + [$key])), [$path + $keys[-1:]]
    else [$path, .] end;
  events([]);
def fromstream(events):
  foreach events as $event ([null, false];
    (if .[1] then null else .[0] end) as $value
    | if $event | length == 2 then [($value | setpath($event[0]; $event[1])), $event[0] == []]
      else [$value, ($event[0] | length == 1)] end;
    select(.[1])[0]);
def truncate_stream(events): . as $depth | null | events | select(.[0] | length > $depth) | .[0] |= .[$depth:];

def _named: [.captures[] | select(.name) | {key: .name, value: .string}] | from_entries;
def match($regex; $flags): _matches($regex; $flags)[];
def match($regex): match($regex; null);
def capture($regex; $flags): match($regex; $flags) | _named;
def capture($regex): capture($regex; null);
def scan($regex; $flags): match($regex; "g" + $flags) | if .captures == [] then .string else [.captures[].string] end;
def scan($regex): scan($regex; null);
def splits($regex; $flags): split($regex; $flags)[];
def splits($regex): splits($regex; null);
def sub($regex; replacement; $flags):
  _gaps($regex; $flags) as $gaps
  | [capture($regex; $flags) | [replacement]] as $choices
  | (range($choices | map(length) | max // 0) as $choice
     | reduce range($choices | length) as $index ($gaps[0]; . + $choices[$index][$choice] + $gaps[$index + 1]))
    // .;
def sub($regex; replacement): sub($regex; replacement; null);
def gsub($regex; replacement; $flags): sub($regex; replacement; "g" + $flags);
def gsub($regex; replacement): sub($regex; replacement; "g");

# The output can be many times longer than the format, and is built before it is charged.
def _format: if length > 1000 then _error_literal("the time format is longer than 1000 characters") end;
def strftime($format): _strftime($format | _format);
def strflocaltime($format): _strflocaltime($format | _format);
def todateiso8601: strftime("%Y-%m-%dT%H:%M:%SZ");
def todate: todateiso8601;
