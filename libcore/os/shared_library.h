/*
 * A library that is loaded on first use. Its user lists the functions in a macro that applies its
 * argument to each name, and keeps their addresses in a struct with fields of those names.
 */
#pragma once

#include <dlfcn.h>

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define SHARED_LIBRARY_DECLARE_FUNCTION(name) typeof(name) *name;

/*
 * `handle FUNCTIONS(SHARED_LIBRARY_LOAD_FUNCTION)` fills the struct at `library` from the result of
 * dlopen() in `handle`. It is false, and dlerror() has the cause, if anything is missing.
 */
#define SHARED_LIBRARY_LOAD_FUNCTION(name) &&(library->name = (typeof(name) *)dlsym(handle, #name))
