//! The recipes that a submit can name: the client's own, and the server's.

use trainyard_model::api::RecipeInfo;

use crate::{Connection, Result, Target};

impl Connection {
    /// Lists them by name.
    pub async fn recipes(&self) -> Result<Vec<RecipeInfo>> {
        let mut recipes = match self.target {
            Target::Own => Vec::new(),
            _ => self.call(async |client| client.recipes().await).await?.items,
        };
        recipes.retain(|recipe| !self.reads_recipe_itself(&recipe.name));

        let library = self.home.recipes();
        let checkouts = self.home.config.deferred.checkouts()?;
        let own = library.names().into_iter().filter(|name| self.reads_recipe_itself(name));
        recipes.extend(own.filter_map(|name| library.describe(&name, &checkouts)));
        recipes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(recipes)
    }

    /// Any other recipe is the server's to read, since it may hold the server's secrets.
    pub(crate) fn reads_recipe_itself(&self, name: &str) -> bool {
        match self.target {
            Target::Own => true,
            Target::Shared => {
                self.home.recipes().path(name).is_some_and(|path| path.starts_with(self.home.own_recipes_folder()))
            }
            Target::Remote(..) => false,
        }
    }
}
