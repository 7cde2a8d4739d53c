#include "os/archive_library.h"

#include <string.h>

constexpr int PATH_HEAD_LENGTH = 100;
constexpr int PATH_TAIL_LENGTH = 400;

static_assert(ARCHIVE_VERSION_NUMBER / 1000000 == 3, "the soname is that of libarchive 3");

struct error *archive_library_load(struct archive_library *library)
{
	void *handle = dlopen("libarchive.so.13", RTLD_LAZY);
	bool is_loaded = handle ARCHIVE_FUNCTIONS(SHARED_LIBRARY_LOAD_FUNCTION);

	if (is_loaded)
		return nullptr;
	return error_create(ERROR_SYSTEM,
			    "a directory requires libarchive (Debian's libarchive13): %s",
			    dlerror());
}

const char *archive_library_describe_error(const struct archive_library *library,
					   struct archive *archive)
{
	const char *message = library->archive_error_string(archive);

	return message ? message : "invalid pax header";
}

struct error *archive_create_entry_error(enum error_code code, const char *path, const char *cause)
{
	size_t length = strlen(path);

	if (length <= PATH_HEAD_LENGTH + PATH_TAIL_LENGTH)
		return error_create(code, "%s: %s", path, cause);
	return error_create(code, "%.*s[...]%s: %s", PATH_HEAD_LENGTH, path,
			    path + length - PATH_TAIL_LENGTH, cause);
}
