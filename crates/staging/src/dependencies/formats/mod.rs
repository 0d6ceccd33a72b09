//! What each tool would install for its files. They are read here, so a node needs none of Poetry, PDM and Pipenv.

pub(super) mod conda;
pub(super) mod pdm;
pub(super) mod pipenv;
pub(super) mod pixi;
pub(super) mod poetry;
pub(super) mod uv;
