#include "cli/key_file.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "os/descriptor.h"
#include "os/file_system.h"
#include "os/text_file.h"

#define KEY_CREATION_HINT "create one with: (umask 077; openssl rand -hex 32 >FILE)"

enum owner_policy { OWNER_ANY, OWNER_EFFECTIVE_USER };

struct file_kind {
	const char *noun;         /* precedes the path in messages */
	const char *missing_hint; /* follows ENOENT */
	size_t max_size;
};

static const struct file_kind single_key_kind = { "the key",
						  "; copy the peer's key, or " KEY_CREATION_HINT,
						  4 * KIB };
/* The limit lets a reload take effect within a second. */
static const struct file_kind authorized_keys_kind = { "the authorized keys file", "", 8 * MIB };

static const char white_space[] = " \t\r\n\v\f";

static void wipe_file(struct text_file *file)
{
	explicit_bzero(file->bytes, file->size);
	free(file->bytes);
}

static struct error *create_format_error(const char *path, const char *cause)
{
	return error_create(ERROR_INVALID,
			    "%s is not a key of 64 hex digits: %s; " KEY_CREATION_HINT, path,
			    cause);
}

static struct error *parse_hex_key(const char *path, struct text_file *file, struct key *key)
{
	struct error *cause = nullptr;
	char *digits = text_file_decode(file, &cause);

	if (!digits) {
		struct error *error = create_format_error(path, cause->message);

		free(cause);
		return error;
	}
	digits += strspn(digits, white_space);
	size_t length = key_count_hex_digits(digits);

	if (digits[length + strspn(digits + length, white_space)] != '\0')
		return create_format_error(path, "the file is not a single run of hex digits");
	digits[length] = '\0';
	if (key_parse_hex(digits, key))
		return nullptr;
	return create_format_error(path,
				   length < KEY_DIGIT_COUNT ? "too few digits" : "too many digits");
}

static struct error *create_read_error(const char *path, const struct file_kind *kind, int error)
{
	/* Such a path is probably the key, which must not be copied into a log. */
	if (key_count_hex_digits(path) >= KEY_DIGIT_COUNT)
		return error_create(ERROR_INVALID,
				    "expected the path of a key file, not the key itself");
	return error_create(ERROR_INVALID, "cannot read %s %s: %s%s", kind->noun, path,
			    strerror(error), error == ENOENT ? kind->missing_hint : "");
}

/*
 * Root may grant read access to a service, as Kubernetes does by group and systemd by ACL. With an
 * ACL the group bits are its mask, so they bound every named entry.
 */
static struct error *check_permissions(const char *path, const struct file_kind *kind,
				       const struct stat *status, enum owner_policy owner_policy)
{
	bool allows_group_read = owner_policy == OWNER_ANY && status->st_uid == 0;
	mode_t forbidden_bits = S_IRWXO | (allows_group_read ? S_IWGRP : S_IRWXG);

	if (owner_policy == OWNER_EFFECTIVE_USER && status->st_uid != geteuid())
		return error_create(ERROR_INVALID, "%s %s belongs to another user (uid %u)",
				    kind->noun, path, status->st_uid);
	if (!S_ISREG(status->st_mode) || !(status->st_mode & forbidden_bits))
		return nullptr;
	return error_create(ERROR_INVALID,
			    "other users can read or change %s %s, which has mode %04o (run "
			    "chmod 600 on it%s)",
			    kind->noun, path, status->st_mode & ALLPERMS,
			    owner_policy == OWNER_ANY ? "; a key that root owns may have mode 640"
						      : "");
}

/* The caller wipes `file`, also after an error. */
static struct error *read_secret_file(const char *path, const struct file_kind *kind,
				      enum owner_policy owner_policy, struct text_file *file)
{
	int read_errno = text_file_read(file, path, kind->max_size);

	return read_errno ? create_read_error(path, kind, read_errno)
			  : check_permissions(path, kind, &file->status, owner_policy);
}

static struct error *read_key_file(const char *path, enum owner_policy owner_policy,
				   struct key *key)
{
	struct text_file file;
	struct error *error = read_secret_file(path, &single_key_kind, owner_policy, &file);

	if (!error)
		error = parse_hex_key(path, &file, key);
	wipe_file(&file);
	return error;
}

struct error *key_file_read(const char *path, struct key *key)
{
	return read_key_file(path, OWNER_ANY, key);
}

struct error *key_file_read_authorized_keys(const char *path, struct authorized_keys *keys)
{
	struct text_file file;
	struct error *error = read_secret_file(path, &authorized_keys_kind, OWNER_ANY, &file);

	if (!error) {
		char *text = text_file_decode(&file, &error);

		error = error_add_prefix(text ? authorized_keys_parse(keys, text) : error, "%s",
					 path);
	}
	wipe_file(&file);
	return error;
}

/* Ignores a value that names another user's directory, as HOME does under `sudo -E`. */
static const char *get_directory_variable(const char *variable_name)
{
	const char *path = getenv(variable_name);
	struct stat status;

	if (!path || path[0] != '/')
		return nullptr;
	bool is_usable = stat(path, &status) == 0 ? status.st_uid == geteuid() : errno == ENOENT;

	return is_usable ? path : nullptr;
}

/* Returns a path for free(), or nullptr if the user has no home directory. */
static char *find_key_directory()
{
	const char *state_directory = get_directory_variable("XDG_STATE_HOME");

	if (state_directory)
		return text_format("%s/vpipe", state_directory);
	const char *home_directory = get_directory_variable("HOME");

	if (!home_directory) {
		const struct passwd *account = getpwuid(geteuid());

		if (!account)
			return nullptr;
		home_directory = account->pw_dir;
	}
	return text_format("%s/.local/state/vpipe", home_directory);
}

/* Returns an errno. */
static int write_random_key(int fd)
{
	struct key key;
	char text[KEY_DIGIT_COUNT + 1];

	arc4random_buf(key.bytes, KEY_SIZE);
	OPENSSL_buf2hexstr_ex(text, sizeof(text), nullptr, key.bytes, KEY_SIZE, '\0');
	int error = descriptor_write_text(fd, text);

	explicit_bzero(&key, sizeof(key));
	explicit_bzero(text, sizeof(text));
	return error ? error : descriptor_flush(fd);
}

/*
 * Returns an errno. link() publishes a complete file and never replaces one, so programs that start
 * together all read the same key.
 */
static int create_key_file(const char *directory, const char *path)
{
	int directory_fd = file_system_create_directory(directory);

	if (directory_fd < 0)
		return errno;
	close(directory_fd);
	char *temporary_path = text_format("%s.XXXXXX", path);
	int fd = mkostemp(temporary_path, O_CLOEXEC);
	int error = fd < 0 ? errno : write_random_key(fd);

	if (!error && link(temporary_path, path) < 0 && errno != EEXIST)
		error = errno;
	if (fd >= 0) {
		unlink(temporary_path);
		close(fd);
	}
	free(temporary_path);
	return error;
}

struct error *key_file_load_loopback_key(struct key *key)
{
	char *directory = find_key_directory();

	if (!directory)
		return error_create(ERROR_SYSTEM, "uid %u has no home directory", geteuid());
	char *path = text_format("%s/loopback.key", directory);
	int create_errno = access(path, F_OK) == 0 ? 0 : create_key_file(directory, path);
	struct error *error =
		create_errno ? error_create_from_errno(create_errno, "cannot create %s", path)
			     : read_key_file(path, OWNER_EFFECTIVE_USER, key);

	free(path);
	free(directory);
	return error;
}
