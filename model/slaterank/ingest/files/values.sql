-- How text becomes values. Each macro gives null for text that it cannot read.

CREATE MACRO is_blank(text) AS text IS NULL OR if(strlen(text) > 4,
    text IN ('0000-00-00', '0000-00-00 00:00:00'),
    lower(text) IN ('na', 'n/a', '#n/a', '<na>', 'nan', 'nat', 'null', 'none', '-'));

CREATE MACRO as_flag(text) AS CASE
    WHEN text = '0' THEN 0
    WHEN text = '1' THEN 1
    WHEN lower(text) IN ('false', 'no', 'f', 'n') OR regexp_full_match(text, '0[.,]0+') THEN 0
    WHEN lower(text) IN ('true', 'yes', 't', 'y') OR regexp_full_match(text, '1[.,]0+') THEN 1
END;

CREATE MACRO as_number(text) AS
    if('_' IN text, NULL, coalesce(try_cast(text AS DOUBLE), as_flag(text)));

CREATE MACRO ungrouped(text) AS regexp_replace(text, '[^\d,.eE+-]', '', 'g');

CREATE MACRO grouped_number(text) AS CASE
    WHEN regexp_full_match(text, '[-+]?[1-9]\d{0,2}([,''\pZ]\d{3})+(\.\d*)?')
        THEN try_cast(replace(ungrouped(text), ',', '') AS DOUBLE)
    WHEN regexp_full_match(text, '(\d+ days? )?\d+:\d\d:[\d.]+') THEN epoch(try_cast(text AS INTERVAL))
    WHEN NOT contains(text, ',') THEN as_number(text)
END;

CREATE MACRO with_point(text) AS grouped_number(regexp_replace(text, '\pZ?\p{Sc}\pZ?', ''));

CREATE MACRO with_comma(text) AS with_point(translate(text, ',.', '.,'));

-- Times before 1989 are left unread, since such numbers are more often dates or days.
CREATE MACRO from_epoch(number, text) AS timezone('UTC', make_timestamp(CASE
    WHEN number BETWEEN 6e8 AND 1e11 THEN (number * 1e6)::BIGINT
    WHEN number BETWEEN 6e11 AND 1e14 THEN (number * 1e3)::BIGINT
    WHEN number BETWEEN 6e14 AND 1e17 THEN number::BIGINT
    WHEN number BETWEEN 6e17 AND 9e18 THEN try_cast(text AS BIGINT) // 1000
END));

-- A spreadsheet's 1.77E+12 has lost the digits that tell times, or ids, apart.
CREATE MACRO is_rounded(text) AS if('+' IN text, text ~ '-?\d[.,]\d+E\+\d\d', false);

-- The name of a zone that follows a time of day, as in `10:00:00 Europe/Paris`; else empty.
CREATE MACRO zone_of(text) AS
    CASE WHEN contains(text, ' ') AND regexp_matches(text, ':[\d.]+( [AP]M)? [A-Za-z][\w/+:-]*$')
        THEN regexp_replace(regexp_extract(text, '\S+$'), '^[AaPp][Mm]$', '') ELSE '' END;

-- The hours ahead of UTC of the abbreviations that have one meaning. BST, CST and IST have several.
CREATE MACRO hours_of(zone) AS MAP {
    'Z': 0, 'UTC': 0, 'GMT': 0, 'WET': 0, 'WEST': 1, 'CET': 1, 'CEST': 2, 'EET': 2, 'EEST': 3, 'MSK': 3,
    'HKT': 8, 'SGT': 8, 'JST': 9, 'KST': 9, 'AEST': 10, 'AEDT': 11, 'NZST': 12, 'NZDT': 13,
    'EDT': -4, 'EST': -5, 'MDT': -6, 'MST': -7, 'PDT': -7, 'PST': -8, 'HST': -10
}[upper(zone)];

CREATE MACRO has_vague_zone(text) AS CASE
    WHEN text IS NULL THEN NULL
    WHEN zone_of(text) = '' THEN false
    ELSE regexp_full_match(zone_of(text), '[A-Za-z]{2,5}') AND hours_of(zone_of(text)) IS NULL
END;

-- DuckDB's cast keeps a named zone for the rows after it, so it is never given one.
CREATE MACRO in_zone(local, zone) AS CASE
    WHEN hours_of(zone) IS NOT NULL THEN timezone('UTC', local - to_hours(hours_of(zone)))
    ELSE try(timezone(zone, local))
END;

CREATE MACRO as_time(text) AS CASE
    WHEN regexp_matches(text, '^\d{4}[-/]') THEN CASE
        WHEN zone_of(text) = '' THEN try_cast(text AS TIMESTAMPTZ)
        ELSE in_zone(try_cast(regexp_replace(text, ' +\S+$', '') AS TIMESTAMP), zone_of(text))
    END
    WHEN regexp_full_match(text, '\d+([.,]\d+)?|\d\.\d{12,}[eE]\+\d+|\d\.\d+E\d+')
        THEN from_epoch(try_cast(replace(text, ',', '.') AS DOUBLE), text)
END;

-- The rarer spellings of a time that leave no doubt.
CREATE MACRO as_loose_time(text) AS coalesce(
    as_time(text
        .regexp_replace('( [-+]\d{4}) [A-Z].*|([Z\d])\[.*\]$', '\1\2')
        .regexp_replace('^(\d{4})\.?(\d\d)\.?(\d\d)(T| |$)', '\1-\2-\3\4')
        .regexp_replace('T(\d\d)(\d\d)(\d\d)', 'T\1:\2:\3')
        .regexp_replace('([T ]\d\d?:\d\d)([^:\d]|$)', '\1:00\2')
        .regexp_replace('(:\d\d),', '\1.')
        .regexp_replace(' (?:GMT|UTC)?([-+]\d\d)', '\1')),
    try_strptime(text, ['%Y-%m-%d %I:%M %p', '%Y-%m-%d %I:%M:%S %p',
        '%d %b %Y', '%d %b %Y %H:%M', '%d %b %Y %H:%M:%S', '%a, %d %b %Y %H:%M:%S GMT',
        '%a %b %d %H:%M:%S UTC %Y'])::TIMESTAMPTZ);

CREATE MACRO as_local_time(text, reordered) AS
    as_loose_time(regexp_replace(text, '^(\d\d?)[-./](\d\d?)[-./](\d{4}),?', reordered));

CREATE MACRO present(items) AS list_filter(items, lambda value: value <> '');

CREATE MACRO as_list(text, separator) AS CASE
    WHEN text IS NULL THEN []::VARCHAR[]
    WHEN NOT (text[1] = '[' AND text[-1] = ']')
        THEN list_transform(split(text, separator), lambda value: nullif(trim(value), ''))
    WHEN json_valid(text) THEN from_json(text, '["VARCHAR"]')
    WHEN regexp_full_match(text, '\[(\s*(''[^'']*''|[-\d.]+|True|False))*\s*\]')  -- NumPy's
        THEN regexp_extract_all(text, '''([^'']*)''|[^][\s]+').list_transform(lambda v: trim(v, ''''))
    ELSE try_cast(regexp_replace(text, 'np\.\w+\(([^)]*)\)', '\1', 'g') AS VARCHAR[])
END;

-- PostgreSQL's arrays, as in `{a,"b c",NULL}`.
CREATE MACRO is_array(text) AS regexp_full_match(text, '\{("(\\.|[^"\\])*"|[^{}"])*\}');

CREATE MACRO as_array(text) AS list_transform(
    regexp_extract_all(coalesce(text[2:-2], ''), '"(\\.|[^"\\])*"|[^,]+'),
    lambda v: if(v[1] = '"', regexp_replace(v[2:-2], '\\(.)', '\1', 'g'), nullif(v, 'NULL')));

-- JSON from: a list of keys and values, JSON, Athena's and Python's objects, and `id-1 id-0`.
CREATE MACRO as_json(text) AS CASE
    WHEN regexp_matches(text, '^\[\s*\{\s*"key"\s*:') AND json_valid(text)
        THEN ('{' || as_list(text, ',').list_transform(lambda pair: (pair -> 'key') || ':' ||
            to_json(coalesce(present(json_extract_string(pair, '$.value.*'))[1], pair ->> 'value', ''))
        ).array_to_string(',') || '}')::JSON
    WHEN json_valid(text) THEN text::JSON
    WHEN text[1] = '{' THEN to_json(try_cast(replace(text, ''': ', '''=') AS MAP(TEXT, TEXT)))
    WHEN text[1] = '[' THEN to_json(try_cast(replace(text, ''': ', '''=') AS MAP(TEXT, TEXT)[]))
    WHEN regexp_full_match(text, '([^ ,;|]+[-:]\d[ ,;|]?)+')
        THEN to_json(regexp_extract_all(text, '([^ ,;|]+)[-:](\d)', ['id', 'label']))
END;
