#pragma once

// Exports `name` as another name for `target`, an extern "C" function of the same file that takes
// no arguments. That suits entry points which ignore theirs, whatever they are.
#define EXPORT_AS(name, target) extern "C" int name() __attribute__((alias(#target)));
