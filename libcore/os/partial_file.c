#include "os/partial_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/descriptor.h"

constexpr mode_t OWNER_ACCESS = S_IRUSR | S_IWUSR;
constexpr char MARK_ATTRIBUTE[] = "user.vpipe.partial";
constexpr size_t MAX_MARK_SIZE = 2 * NAME_MAX;
constexpr unsigned MAX_INDEX_COUNT = 1024;

#define HIDDEN_PREFIX ".vpipe-"

constexpr char CHAIN_SUFFIX[] = ".next";
constexpr char OLD_PROBE_SUFFIX[] = ".old";
constexpr char NEW_PROBE_SUFFIX[] = ".new";

struct error *partial_file_check_name(const char *name, const char *path)
{
	const char *rest = text_skip_prefix(name, HIDDEN_PREFIX);
	struct id_text text = {};
	struct id id;

	if (rest)
		rest += strnlen(strncpy(text.text, rest, sizeof(text.text) - 1), sizeof(text.text));
	if (!rest || !id_parse(text.text, &id) || !text_skip_prefix(rest, PARTIAL_SUFFIX))
		return nullptr;
	return error_create(ERROR_REFUSED,
			    "cannot write %s: the name is reserved for partial files", path);
}

static char *format_derived_name(struct final_name final, unsigned index, const char *suffix)
{
	struct id id = id_derive(&final.path_hash, index);

	return text_format(HIDDEN_PREFIX "%s" PARTIAL_SUFFIX "%s", id_format(&id).text, suffix);
}

/* These two return an entry that is not open, and need not exist. */
static struct partial_file make_derived_entry(struct final_name final, unsigned index)
{
	return (struct partial_file){ final, format_derived_name(final, index, ""), index,
				      .fd = -1 };
}

static struct partial_file make_marked_entry(struct final_name final)
{
	return (struct partial_file){ final, text_format("%s" PARTIAL_SUFFIX, final.name),
				      .is_marked = true, .fd = -1 };
}

static bool has_derived_file(struct final_name final, unsigned index, const char *suffix)
{
	char *name = format_derived_name(final, index, suffix);
	struct stat status;
	bool exists = fstatat(final.directory_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0;

	free(name);
	return exists;
}

/* Creates an empty file, unless its name exists. Returns an errno. */
static int create_derived_file(struct final_name final, unsigned index, const char *suffix)
{
	char *name = format_derived_name(final, index, suffix);
	int fd = openat(final.directory_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
			OWNER_ACCESS);
	int error = fd >= 0 || errno == EEXIST ? 0 : errno;

	descriptor_close_fd(fd);
	free(name);
	return error;
}

static bool remove_derived_file(struct final_name final, unsigned index, const char *suffix)
{
	char *name = format_derived_name(final, index, suffix);
	bool is_removed = unlinkat(final.directory_fd, name, 0) == 0;

	free(name);
	return is_removed;
}

/* Returns the highest index that may be in use. */
static unsigned find_chain_end(struct final_name final)
{
	unsigned index = 0;

	while (index < MAX_INDEX_COUNT - 1 && has_derived_file(final, index, CHAIN_SUFFIX))
		index++;
	return index;
}

/*
 * Recreates the markers below `index` that a concurrent trim_chain() has removed. The order is
 * descending, so a later removal finds the next higher marker or the entry, and is undone.
 */
static void restore_chain(struct final_name final, unsigned index)
{
	while (index-- > 0)
		create_derived_file(final, index, CHAIN_SUFFIX);
}

/* Removes the markers that lead to no entry. It takes no lock, which another user could hold. */
static void trim_chain(struct final_name final)
{
	unsigned index = find_chain_end(final);

	while (index > 0 && !has_derived_file(final, index, "") &&
	       remove_derived_file(final, index - 1, CHAIN_SUFFIX)) {
		if (has_derived_file(final, index, "") ||
		    has_derived_file(final, index, CHAIN_SUFFIX)) {
			restore_chain(final, index);
			index = find_chain_end(final);
		} else {
			index--;
		}
	}
}

/* Returns the length of the mark that `fd` has under `name`, or 0 on failure. */
static size_t format_mark(int fd, const char *name, char mark[MAX_MARK_SIZE])
{
	struct statx status;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status) < 0)
		return 0;
	if (!(status.stx_mask & STATX_BTIME))
		status.stx_btime = (struct statx_timestamp){};
	return (size_t)snprintf(mark, MAX_MARK_SIZE, "%" PRIu64 " %" PRId64 ".%09" PRIu32 " %s",
				(uint64_t)status.stx_ino, (int64_t)status.stx_btime.tv_sec,
				status.stx_btime.tv_nsec, name);
}

static bool add_mark(int fd, const char *name)
{
	char mark[MAX_MARK_SIZE];
	size_t size = format_mark(fd, name, mark);

	return size > 0 && fsetxattr(fd, MARK_ATTRIBUTE, mark, size, 0) == 0;
}

static bool has_mark(const struct partial_file *partial)
{
	char expected[MAX_MARK_SIZE], actual[MAX_MARK_SIZE];
	size_t size = format_mark(partial->fd, partial->name, expected);

	return size > 0 &&
	       fgetxattr(partial->fd, MARK_ATTRIBUTE, actual, sizeof(actual)) == (ssize_t)size &&
	       memcmp(actual, expected, size) == 0;
}

int partial_file_unmark(int fd)
{
	return fremovexattr(fd, MARK_ATTRIBUTE) == 0 || errno == ENODATA || errno == EOPNOTSUPP
		       ? 0
		       : errno;
}

bool partial_file_has_name(const struct partial_file *partial)
{
	struct stat status;

	return fstatat(partial->final.directory_fd, partial->name, &status, AT_SYMLINK_NOFOLLOW) ==
		       0 &&
	       file_system_is_same_file(&status, &partial->status);
}

void partial_file_remove_journal(const struct partial_file *partial)
{
	if (!partial->is_marked)
		remove_derived_file(partial->final, partial->index, JOURNAL_SUFFIX);
}

int partial_file_remove(const struct partial_file *partial)
{
	partial_file_remove_journal(partial);
	return file_system_remove_tree(partial->final.directory_fd, partial->name);
}

/* The lock is released explicitly, because a cancelled reader may still have a duplicate. */
static void close_entry(struct partial_file *partial)
{
	if (partial->name && partial->fd >= 0) {
		flock(partial->fd, LOCK_UN);
		close(partial->fd);
	}
	free(partial->name);
	*partial = (struct partial_file){};
}

void partial_file_release(struct partial_file *partial)
{
	if (partial->index > 0)
		trim_chain(partial->final);
	close_entry(partial);
}

/* A probe is named after an entry that is locked, so one that a kill leaves is found with it. */
static char *format_name_probe(const struct partial_file *partial)
{
	return text_format("%s-%s", partial->name, partial->final.name);
}

static void remove_probes(const struct partial_file *partial)
{
	char *name = format_name_probe(partial);

	unlinkat(partial->final.directory_fd, name, 0);
	free(name);
	remove_derived_file(partial->final, partial->index, OLD_PROBE_SUFFIX);
	remove_derived_file(partial->final, partial->index, NEW_PROBE_SUFFIX);
}

enum entry_state : uint8_t {
	ENTRY_MISSING,
	ENTRY_PROTECTED, /* it may be in use, or may not be a partial file */
	ENTRY_REMOVABLE,
	ENTRY_REUSABLE,
};

/* Opens and locks `partial->name`, as far as that is possible. */
static enum entry_state examine_entry(struct partial_file *partial)
{
	constexpr int FLAGS = O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	int directory_fd = partial->final.directory_fd;
	struct stat *status = &partial->status;

	if (fstatat(directory_fd, partial->name, status, AT_SYMLINK_NOFOLLOW) < 0)
		return ENTRY_MISSING;
	bool is_file = S_ISREG(status->st_mode), is_own = status->st_uid == geteuid();

	if (partial->is_marked && (!is_file || !is_own))
		return ENTRY_PROTECTED;
	/* An exchange puts whatever had the final name under that of the tree. */
	if (!is_file && !S_ISDIR(status->st_mode))
		return ENTRY_REMOVABLE;
	/* A user's file must not even be opened for writing, or locked. */
	partial->fd = openat(directory_fd, partial->name, O_RDONLY | FLAGS);
	if (partial->fd < 0)
		return errno == EACCES && is_own && !partial->is_marked ? ENTRY_REMOVABLE
									: ENTRY_PROTECTED;
	if (partial->is_marked && !has_mark(partial))
		return ENTRY_PROTECTED;
	int write_fd = is_file ? openat(directory_fd, partial->name, O_RDWR | FLAGS) : -1;

	if (write_fd >= 0) {
		close(partial->fd);
		partial->fd = write_fd;
	}
	bool is_locked = flock(partial->fd, LOCK_EX | LOCK_NB) == 0;

	/* Its writer may have finished it since the first checks. */
	if ((!is_locked && errno == EWOULDBLOCK) || fstat(partial->fd, status) < 0 ||
	    (partial->is_marked && !has_mark(partial)) || !partial_file_has_name(partial))
		return ENTRY_PROTECTED;
	/* On a file system without locks, a writer that is still running notices the removal. */
	return is_locked && status->st_uid == geteuid() &&
			       (!is_file || (write_fd >= 0 && status->st_nlink == 1))
		       ? ENTRY_REUSABLE
		       : ENTRY_REMOVABLE;
}

/* The longer journal reproduces more of the merged tree. */
static void merge_trees(const struct partial_file *from, const struct partial_file *to)
{
	int directory_fd = from->final.directory_fd;
	char *from_name = text_format("%s" JOURNAL_SUFFIX, from->name);
	char *to_name = text_format("%s" JOURNAL_SUFFIX, to->name);
	struct stat from_status, to_status;

	file_system_merge_trees(from->fd, to->fd);
	if (fstatat(directory_fd, from_name, &from_status, AT_SYMLINK_NOFOLLOW) == 0 &&
	    (fstatat(directory_fd, to_name, &to_status, AT_SYMLINK_NOFOLLOW) < 0 ||
	     from_status.st_size > to_status.st_size))
		renameat(directory_fd, from_name, directory_fd, to_name);
	free(from_name);
	free(to_name);
}

/* Takes over `candidate`, and keeps it in `*best` or removes it. */
static void claim_entry(struct partial_file candidate, enum partial_kind kind,
			struct partial_file *best)
{
	enum entry_state state = examine_entry(&candidate);
	bool is_usable = state == ENTRY_REUSABLE && kind != PARTIAL_NONE &&
			 S_ISDIR(candidate.status.st_mode) == (kind == PARTIAL_TREE);

	if (state >= ENTRY_REMOVABLE && !candidate.is_marked)
		remove_probes(&candidate);
	if (is_usable && best->name && kind == PARTIAL_TREE) {
		merge_trees(&candidate, best);
	} else if (is_usable && (!best->name || candidate.status.st_size > best->status.st_size)) {
		struct partial_file smaller = *best;

		*best = candidate;
		candidate = smaller;
	}
	if (state >= ENTRY_REMOVABLE && candidate.name)
		partial_file_remove(&candidate);
	close_entry(&candidate);
}

static struct partial_file claim_entries(struct final_name final, enum partial_kind kind,
					 unsigned first_index)
{
	struct partial_file best = {};
	unsigned last_index = find_chain_end(final);

	claim_entry(make_marked_entry(final), kind, &best);
	for (unsigned i = first_index; i <= last_index; i++)
		claim_entry(make_derived_entry(final, i), kind, &best);
	if (last_index > 0)
		trim_chain(final);
	return best;
}

struct partial_file partial_file_claim(struct final_name final, enum partial_kind kind)
{
	return claim_entries(final, kind, 0);
}

void partial_file_remove_stale(struct final_name final)
{
	claim_entries(final, PARTIAL_NONE, 0);
}

static int open_new_entry(int directory_fd, const char *name, enum partial_kind kind, mode_t mode)
{
	if (kind != PARTIAL_TREE)
		return openat(directory_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	if (mkdirat(directory_fd, name, mode) < 0)
		return -1;
	return openat(directory_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Returns an errno, and then sets `partial` to none. */
static int create_entry(struct final_name final, unsigned index, enum partial_kind kind,
			mode_t permissions, struct partial_file *partial)
{
	*partial = make_derived_entry(final, index);
	partial->fd =
		open_new_entry(final.directory_fd, partial->name, kind, permissions | OWNER_ACCESS);
	int error = partial->fd < 0 ? errno : 0;
	bool is_busy = !error && flock(partial->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;

	if (!error && fstat(partial->fd, &partial->status) < 0)
		error = errno;
	/* Until it is locked, another receiver may take it for stale, and remove it. */
	if (!error &&
	    (is_busy || (partial->status.st_nlink == 0 && !partial_file_has_name(partial))))
		error = EEXIST;
	if (error)
		close_entry(partial);
	return error;
}

/* Creates the marker that leads to `index`. Returns an errno. */
static int extend_chain(struct final_name final, unsigned index)
{
	if (index == MAX_INDEX_COUNT)
		return EBUSY;
	return index > 0 ? create_derived_file(final, index - 1, CHAIN_SUFFIX) : 0;
}

static int create_at_free_index(struct final_name final, enum partial_kind kind, mode_t permissions,
				struct partial_file *partial)
{
	int error = EEXIST;

	for (unsigned i = 0; error == EEXIST; i++) {
		error = extend_chain(final, i);
		if (!error)
			error = create_entry(final, i, kind, permissions, partial);
	}
	if (error)
		trim_chain(final);
	else
		restore_chain(final, partial->index);
	return error;
}

/* Takes over the name of `destination`, or closes it. Returns an errno. */
static int rename_entry(struct partial_file *partial, struct partial_file destination)
{
	int error = file_system_rename(partial->final.directory_fd, partial->name, destination.name,
				       RENAME_MODE_NO_REPLACE);

	if (error) {
		close_entry(&destination);
		return error;
	}
	destination.fd = partial->fd;
	destination.status = partial->status;
	partial->fd = -1;
	partial_file_release(partial);
	*partial = destination;
	return 0;
}

void partial_file_hide(struct partial_file *partial)
{
	int error = EEXIST;

	for (unsigned i = 0; error == EEXIST; i++) {
		error = extend_chain(partial->final, i);
		if (!error)
			error = rename_entry(partial, make_derived_entry(partial->final, i));
	}
	if (error)
		trim_chain(partial->final);
	else
		restore_chain(partial->final, partial->index);
}

/* Returns an errno if the file system, such as FAT, forbids a character of the final name. */
static int probe_final_name(const struct partial_file *partial)
{
	char *name = format_name_probe(partial);
	int fd = open_new_entry(partial->final.directory_fd, name, PARTIAL_FILE, OWNER_ACCESS);
	int error = fd >= 0 || errno == EEXIST || errno == ENAMETOOLONG ? 0 : errno;

	descriptor_close_fd(fd);
	unlinkat(partial->final.directory_fd, name, 0);
	free(name);
	return error;
}

/*
 * Renames `partial` to NAME.partial if it can. The mark precedes the rename, so the file has one of
 * the two proofs at all times. Returns an errno if the transfer must fail.
 */
static int try_marked_name(struct partial_file *partial)
{
	struct partial_file marked = make_marked_entry(partial->final);

	if (!add_mark(partial->fd, marked.name)) {
		close_entry(&marked);
		return probe_final_name(partial);
	}
	if (rename_entry(partial, marked) == 0)
		return 0;
	int error = partial_file_unmark(partial->fd);

	return error ? error : probe_final_name(partial);
}

static void discard_entry(struct partial_file *partial)
{
	unlinkat(partial->final.directory_fd, partial->name, 0);
	partial_file_release(partial);
}

int partial_file_create(struct final_name final, enum partial_kind kind, mode_t permissions,
			struct partial_file *partial)
{
	/* The creation precedes the search, because it usually saves the lookup of index 0. */
	int error = create_entry(final, 0, kind, permissions, partial);

	claim_entries(final, PARTIAL_NONE, error ? 0 : 1);
	if (error)
		error = create_at_free_index(final, kind, permissions, partial);
	if (error || kind != PARTIAL_FILE)
		return error;
	error = try_marked_name(partial);
	if (error)
		discard_entry(partial);
	return error;
}

static int probe_rename(const struct partial_file *partial, enum rename_mode mode)
{
	struct final_name final = partial->final;
	char *old_name = format_derived_name(final, partial->index, OLD_PROBE_SUFFIX);
	char *new_name = format_derived_name(final, partial->index, NEW_PROBE_SUFFIX);
	struct stat status;
	int error = create_derived_file(final, partial->index, OLD_PROBE_SUFFIX);

	if (!error && fstatat(final.directory_fd, final.name, &status, AT_SYMLINK_NOFOLLOW) == 0)
		error = create_derived_file(final, partial->index, NEW_PROBE_SUFFIX);
	if (!error)
		error = file_system_rename(final.directory_fd, old_name, new_name, mode);
	unlinkat(final.directory_fd, old_name, 0);
	unlinkat(final.directory_fd, new_name, 0);
	free(old_name);
	free(new_name);
	return error;
}

int partial_file_check_rename(struct final_name final, enum rename_mode mode)
{
	struct partial_file partial;
	int error = file_system_check_rename(final.directory_fd, final.name);

	/* A FUSE server may implement any subset of rename, and only an attempt shows which. */
	if (error || !file_system_is_fuse(final.directory_fd))
		return error;
	error = partial_file_create(final, PARTIAL_HIDDEN_FILE, OWNER_ACCESS, &partial);
	if (error)
		return error;
	error = probe_rename(&partial, mode);
	discard_entry(&partial);
	return error;
}

int partial_file_set_permissions(int fd, mode_t mode)
{
	return fchmod(fd, (mode & ACCESSPERMS) | OWNER_ACCESS) == 0 ||
			       file_system_is_unsupported_error(errno)
		       ? 0
		       : errno;
}

int partial_file_restrict_owner(int fd, mode_t permissions)
{
	struct stat status;

	if ((permissions & OWNER_ACCESS) == OWNER_ACCESS)
		return 0;
	if (fstat(fd, &status) < 0)
		return errno;
	return fchmod(fd, status.st_mode & ACCESSPERMS & (permissions | ~OWNER_ACCESS)) == 0 ||
			       file_system_is_unsupported_error(errno)
		       ? 0
		       : errno;
}
