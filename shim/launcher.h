// What the environment says about the job that this process belongs to.
#pragma once

#include <string>
#include <vector>

#include "hangsight/journal.h"

namespace hangsight::shim {

// The launcher's rank for this process, or -1.
int LauncherRank();

// How many ranks the launcher started, or zero.
int LauncherSize();

// The launcher's name for the job, or empty.
std::string LauncherJobName();

// torchrun prints what it finds there as the root cause of a failure.
journal::ErrorFile LauncherErrorFile();

// Adds the job's environment to the watcher's, in a form that only HANGSIGHT_ON_FINDING will see.
void AddHookVariables(std::vector<std::string>& environment);

// The report directory as an absolute path, given the setting.
std::string AbsoluteDirectory(const std::string& setting);

// Equal for exactly those processes that may share a watcher: same user, cgroup, namespaces,
// launcher job and settings.
std::string WatcherSocketName();

}  // namespace hangsight::shim
