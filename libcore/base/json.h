/* Jansson helpers for untrusted text, 64-bit counts and checked allocation. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

/* Returns a string. JSON requires UTF-8, so other `text` is passed through text_escape_ascii(). */
json_t *json_from_text(const char *text);

/* Returns an integer, or a real if `count` exceeds INT64_MAX. */
json_t *json_from_count(uint64_t count);

/* Returns `duration_ns` in seconds, truncated to microseconds. */
json_t *json_from_duration(uint64_t duration_ns);

json_t *json_create_object(void);

/* Appends an empty object to the array `key`, which it creates if necessary, and returns it. */
json_t *json_append_object(json_t *object, const char *key);

/* Takes ownership of `value`. An allocation failure exits rather than omit the member. */
void json_set_member(json_t *object, const char *key, json_t *value);

/* Returns `value` in printable ASCII, for free(). `flags` are those of json_dumps(). */
char *json_to_text(const json_t *value, size_t flags);

/*
 * Writes `value` as compact json_to_text() with further `flags`, then `suffix`. Releases `value`.
 */
void json_write_value(json_t *value, size_t flags, const char *suffix, FILE *out);
