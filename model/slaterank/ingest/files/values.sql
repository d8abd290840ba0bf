-- How text becomes values. Each macro gives null for text that it cannot read.

CREATE OR REPLACE MACRO is_blank(text) AS
    text IS NULL OR lower(text) IN ('na', 'n/a', '#n/a', '<na>', 'nan', 'null', 'none', '\n', '-');

CREATE OR REPLACE MACRO as_flag(text) AS CASE
    WHEN text = '0' THEN 0
    WHEN text = '1' THEN 1
    WHEN lower(text) IN ('false', 'no', 'f', 'n') OR regexp_full_match(text, '0[.,]0+') THEN 0
    WHEN lower(text) IN ('true', 'yes', 't', 'y') OR regexp_full_match(text, '1[.,]0+') THEN 1
END;

CREATE OR REPLACE MACRO as_number(text) AS coalesce(try_cast(text AS DOUBLE), as_flag(text));

CREATE OR REPLACE MACRO ungrouped(text) AS regexp_replace(text, '[^\d,.eE+-]', '', 'g');

CREATE OR REPLACE MACRO with_point(text) AS CASE
    WHEN regexp_full_match(text, '[-+]?[1-9]\d{0,2}([,''\pZ]\d{3})+(\.\d*)?')
        THEN try_cast(replace(ungrouped(text), ',', '') AS DOUBLE)
    WHEN NOT contains(text, ',') THEN as_number(text)
END;

CREATE OR REPLACE MACRO with_comma(text) AS with_point(translate(text, ',.', '.,'));

-- Times before 1989 are left unread, since such numbers are more often dates or days.
CREATE OR REPLACE MACRO from_epoch(number, text) AS timezone('UTC', make_timestamp(CASE
    WHEN number BETWEEN 6e8 AND 1e11 THEN (number * 1e6)::BIGINT
    WHEN number BETWEEN 6e11 AND 1e14 THEN (number * 1e3)::BIGINT
    WHEN number BETWEEN 6e14 AND 1e17 THEN number::BIGINT
    WHEN number BETWEEN 6e17 AND 9e18 THEN try_cast(text AS BIGINT) // 1000
END));

-- A spreadsheet's 1.77E+12 has lost the digits that tell times, or ids, apart.
CREATE OR REPLACE MACRO is_rounded(text) AS regexp_full_match(text, '-?\d[.,]\d+E\+\d\d');

-- The name of a zone that follows a time of day, as in `10:00:00 Europe/Paris`; else empty.
CREATE OR REPLACE MACRO zone_of(text) AS
    CASE WHEN contains(text, ' ') AND regexp_matches(text, ':\d.* [A-Za-z][\w/+:-]+$')
        THEN regexp_replace(regexp_extract(text, '\S+$'), '^[AaPp][Mm]$', '') ELSE '' END;

-- The hours ahead of UTC of the abbreviations that have one meaning. BST, CST and IST have several.
CREATE OR REPLACE MACRO hours_of(zone) AS MAP {
    'UTC': 0, 'GMT': 0, 'WET': 0, 'WEST': 1, 'CET': 1, 'CEST': 2, 'EET': 2, 'EEST': 3, 'MSK': 3,
    'HKT': 8, 'SGT': 8, 'JST': 9, 'KST': 9, 'AEST': 10, 'AEDT': 11, 'NZST': 12, 'NZDT': 13,
    'EDT': -4, 'EST': -5, 'MDT': -6, 'MST': -7, 'PDT': -7, 'PST': -8, 'HST': -10
}[upper(zone)];

CREATE OR REPLACE MACRO has_vague_zone(text) AS CASE
    WHEN text IS NULL THEN NULL
    WHEN zone_of(text) = '' THEN false
    ELSE regexp_full_match(zone_of(text), '[A-Za-z]{2,5}') AND hours_of(zone_of(text)) IS NULL
END;

-- DuckDB's cast keeps a named zone for the rows after it, so it is never given one.
CREATE OR REPLACE MACRO in_zone(local, zone) AS CASE
    WHEN hours_of(zone) IS NOT NULL THEN timezone('UTC', local - to_hours(hours_of(zone)))
    ELSE try(timezone(zone, local))
END;

CREATE OR REPLACE MACRO as_time(text) AS CASE
    WHEN regexp_matches(text, '^\d{4}[-/]') THEN CASE
        WHEN zone_of(text) = '' THEN try_cast(text AS TIMESTAMPTZ)
        ELSE in_zone(try_cast(regexp_replace(text, ' +\S+$', '') AS TIMESTAMP), zone_of(text))
    END
    WHEN regexp_full_match(text, '\d+([.,]\d+)?|\d\.\d{12,}[eE]\+\d+')
        THEN from_epoch(try_cast(replace(text, ',', '.') AS DOUBLE), text)
END;

-- The rarer spellings of a time that leave no doubt.
CREATE OR REPLACE MACRO as_loose_time(text) AS coalesce(
    as_time(text
        .regexp_replace('^(\d{4})\.?(\d\d)\.?(\d\d)(T| |$)', '\1-\2-\3\4')
        .regexp_replace('T(\d\d)(\d\d)(\d\d)', 'T\1:\2:\3')
        .regexp_replace('([T ]\d\d?:\d\d)([^:\d]|$)', '\1:00\2')
        .regexp_replace('(:\d\d),', '\1.')
        .regexp_replace(' ([-+]\d\d)', '\1')),
    try_strptime(text, ['%Y-%m-%d %I:%M %p', '%Y-%m-%d %I:%M:%S %p',
        '%d %b %Y', '%d %b %Y %H:%M', '%d %b %Y %H:%M:%S'])::TIMESTAMPTZ);

CREATE OR REPLACE MACRO as_local_time(text, reordered) AS
    as_loose_time(regexp_replace(text, '^(\d\d?)[-./](\d\d?)[-./](\d{4}),?', reordered));

CREATE OR REPLACE MACRO as_list(text, separator) AS CASE
    WHEN text IS NULL THEN []::VARCHAR[]
    WHEN NOT (text[1] = '[' AND text[-1] = ']')
        THEN list_transform(split(text, separator), lambda value: nullif(trim(value), ''))
    WHEN json_valid(text) THEN from_json(text, '["VARCHAR"]')
    ELSE try_cast(text AS VARCHAR[])
END;

CREATE OR REPLACE MACRO present(items) AS list_filter(items, lambda value: value <> '');
