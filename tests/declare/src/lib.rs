//! The `#[test]` attribute of `tests/suite`, which also takes a test's tier and its needs.

use proc_macro::TokenStream;
use quote::quote;
use syn::{ExprArray, Ident, ItemFn, parse_macro_input, parse_quote};

/// Registers a function with the suite's runner.
///
/// It reads `#[test]`, `#[test(needs = [Root, Lab("base")])]` or `#[test(tier = DayTwo, needs = [Fleet::NEEDS])]`.
/// The variants of `Tier` and `Need` can be named without an import.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, function: TokenStream) -> TokenStream {
    let mut tier: Ident = parse_quote!(Quick);
    let mut needs: ExprArray = parse_quote!([]);
    let parser = syn::meta::parser(|argument| {
        if argument.path.is_ident("tier") {
            tier = argument.value()?.parse()?;
        } else if argument.path.is_ident("needs") {
            needs = argument.value()?.parse()?;
        } else {
            return Err(argument.error("expected `tier` or `needs`"));
        }
        Ok(())
    });
    parse_macro_input!(arguments with parser);

    let function = parse_macro_input!(function as ItemFn);
    // Only the standard runner reads these two, so here they would have no effect.
    for attribute in &function.attrs {
        if attribute.path().is_ident("ignore") || attribute.path().is_ident("should_panic") {
            let message = "the suite's runner does not read this; a slow test declares a `tier`";
            let error = syn::Error::new_spanned(attribute, message);
            return error.into_compile_error().into();
        }
    }

    let name = &function.sig.ident;
    let registered = quote! {
        #function

        ::inventory::submit! {
            crate::support::runner::Test {
                path: concat!(module_path!(), "::", stringify!(#name)),
                tier: crate::support::Tier::#tier,
                needs: {
                    #[allow(unused_imports)]
                    use crate::support::Need::*;
                    &#needs
                },
                run: #name,
            }
        }
    };
    registered.into()
}
