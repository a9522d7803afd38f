"""Distribution mathematics shared by models, conditioning and imputation."""
