#pragma once

#include <string>

namespace hangsight {

// Whether standard output is a terminal whose user has not asked for plain text.
bool WantsColour();

// A dump's text, with its headlines and the rows in which ranks differ set off.
std::string Coloured(const std::string& text);

}  // namespace hangsight
