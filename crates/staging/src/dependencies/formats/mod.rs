//! One module for each tool, which works out what that tool would install. Their files are read here, so a node needs
//! neither Poetry nor PDM nor Pipenv.

pub(super) mod conda;
pub(super) mod pdm;
pub(super) mod pipenv;
pub(super) mod pixi;
pub(super) mod poetry;
pub(super) mod uv;
