#include "net/authorized_keys.h"

#include <string.h>

#include "base/memory.h"
#include "os/text_file.h"
#include "pipe/info.h"

static const char white_space[] = " \t\v\f";

static int compare_identities(const struct authorized_key *a, const struct authorized_key *b)
{
	return memcmp(a->identity.bytes, b->identity.bytes, KEY_SIZE);
}

TREE_GENERATE(authorized_key_tree, authorized_key, entry, compare_identities)

struct key authorized_keys_derive_identity(const struct key *key)
{
	return key_derive(key, "vpipe key identity", nullptr, 0);
}

static void destroy_key(struct authorized_key *key)
{
	principal_release(key->principal);
	explicit_bzero(key, sizeof(*key));
	free(key);
}

/* Returns the next word of `*line`, or nullptr at its end or at a comment. */
static const char *pop_word(char **line)
{
	for (char *word; (word = strsep(line, white_space));) {
		/* A key file that was pasted in brings its byte order mark with it. */
		word = text_file_skip_byte_order_mark(word);
		if (word[0] == '#')
			*line = nullptr;
		else if (word[0])
			return word;
	}
	return nullptr;
}

static struct error *parse_rights(struct principal *principal, char *text)
{
	const char *word = pop_word(&text);
	struct error *error = nullptr;

	if (!word)
		return error_create(ERROR_INVALID, "expected send=PATTERNS, receive=PATTERNS or "
						   "relay after the key");
	for (; word && !error; word = pop_word(&text))
		error = principal_add_right(principal, word);
	return error;
}

/* `remainder` is the line after `node_name`. */
static struct error *parse_fields(struct authorized_key *key, const char *node_name,
				  char *remainder)
{
	const char *digits = pop_word(&remainder);

	/* A node name appears in logs, so it must not be a key. */
	if (key_count_hex_digits(node_name) >= KEY_DIGIT_COUNT)
		return error_create(ERROR_INVALID, "expected a node name before the key");
	struct error *error = error_add_prefix(name_validate(node_name), "invalid node name");

	if (error)
		return error;
	if (!digits || !key_parse_hex(digits, &key->key))
		return error_create(ERROR_INVALID,
				    "expected a key of 64 hex digits after the node name");
	key->identity = authorized_keys_derive_identity(&key->key);
	key->principal = principal_create(node_name);
	return parse_rights(key->principal, remainder);
}

static struct error *parse_line(struct authorized_keys *keys, char *line, size_t line_number)
{
	const char *node_name = pop_word(&line);

	if (!node_name)
		return nullptr;
	struct authorized_key *key = NEW(struct authorized_key);
	struct error *error = parse_fields(key, node_name, line);
	const struct authorized_key *duplicate =
		error ? nullptr : RB_INSERT(authorized_key_tree, &keys->tree, key);

	if (duplicate)
		error = error_create(ERROR_INVALID, "the key is already on line %zu",
				     duplicate->line_number);
	if (error) {
		destroy_key(key);
		return error;
	}
	key->line_number = line_number;
	keys->count++;
	return nullptr;
}

struct error *authorized_keys_parse(struct authorized_keys *keys, char *text)
{
	for (size_t line_number = 1; text; line_number++) {
		struct error *error = parse_line(keys, text_pop_line(&text), line_number);

		if (error) {
			authorized_keys_clear(keys);
			return error_add_prefix(error, "line %zu", line_number);
		}
	}
	return nullptr;
}

const struct authorized_key *authorized_keys_find_key(struct authorized_keys *keys,
						      const uint8_t *identity, size_t size)
{
	struct authorized_key probe = {};

	if (size != KEY_SIZE)
		return nullptr;
	memcpy(probe.identity.bytes, identity, size);
	return RB_FIND(authorized_key_tree, &keys->tree, &probe);
}

static int compare_node_names(const void *a, const void *b)
{
	return strcmp((*(struct principal *const *)a)->name, (*(struct principal *const *)b)->name);
}

/* Sets the successor of each revoked principal in `keys`. That of the same key is preferred. */
static void assign_successors(struct authorized_keys *keys, struct authorized_keys *new_keys)
{
	struct principal **principals =
		memory_allocate_zeroed(new_keys->count + 1, sizeof(*principals));
	struct authorized_key *key;
	size_t count = 0;

	RB_FOREACH (key, authorized_key_tree, &new_keys->tree)
		principals[count++] = key->principal;
	qsort(principals, count, sizeof(*principals), compare_node_names);
	RB_FOREACH (key, authorized_key_tree, &keys->tree) {
		if (key->principal->state == PRINCIPAL_VALID)
			continue;
		struct authorized_key *new_key = RB_FIND(authorized_key_tree, &new_keys->tree, key);
		struct principal **match =
			new_key && compare_node_names(&key->principal, &new_key->principal) == 0
				? &new_key->principal
				: bsearch(&key->principal, principals, count, sizeof(*principals),
					  compare_node_names);

		key->principal->successor = match ? principal_retain(*match) : nullptr;
	}
	free(principals);
}

size_t authorized_keys_replace(struct authorized_keys *keys, struct authorized_keys *new_keys)
{
	struct authorized_key *old_key;
	size_t revoked_count = 0;

	RB_FOREACH (old_key, authorized_key_tree, &keys->tree) {
		struct authorized_key *new_key =
			RB_FIND(authorized_key_tree, &new_keys->tree, old_key);

		if (new_key && principal_is_equal(old_key->principal, new_key->principal)) {
			principal_release(new_key->principal);
			new_key->principal = principal_retain(old_key->principal);
		} else {
			old_key->principal->state = new_key ? PRINCIPAL_CHANGED : PRINCIPAL_REMOVED;
			revoked_count++;
		}
	}
	if (revoked_count > 0)
		assign_successors(keys, new_keys);
	authorized_keys_clear(keys);
	keys->tree = new_keys->tree;
	keys->count = new_keys->count;
	*new_keys = (struct authorized_keys){};
	if (revoked_count > 0)
		task_wake(keys->observer);
	return revoked_count;
}

void authorized_keys_clear(struct authorized_keys *keys)
{
	struct authorized_key *key, *next;

	RB_FOREACH_SAFE (key, authorized_key_tree, &keys->tree, next) {
		RB_REMOVE(authorized_key_tree, &keys->tree, key);
		destroy_key(key);
	}
	keys->count = 0;
}
