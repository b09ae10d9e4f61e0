file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/../../pkgconfig/hostalloc.pc" line REGEX "^Version: ")
string(REPLACE "Version: " "" PACKAGE_VERSION "${line}")

# The interface only grows, so this version serves for any earlier one.
if(NOT PACKAGE_FIND_VERSION VERSION_GREATER PACKAGE_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
